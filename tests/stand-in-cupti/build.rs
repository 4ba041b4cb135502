fn main() {
    // The loader knows a loaded CUPTI by this name, from wherever it came.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcupti.so.13");
}
