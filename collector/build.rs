fn main() {
    // NVTX unloads an injection library that declines, while CUPTI may still hold our callbacks.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
