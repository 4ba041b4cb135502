//! Compiles the collector's `batch.rs` with loom's types. It is a library, so that the file's own tests are left out.

extern crate self as cuwake_format;

#[path = "../../collector/src/sources/stacks/batch.rs"]
pub mod batch;

pub struct Correlation(pub u32);

mod os {
    use crate::sync::Arc;

    pub fn table<T: Default>(length: usize) -> Arc<[T]> {
        Arc::from_std(std::iter::repeat_with(T::default).take(length).collect())
    }

    pub mod thread {
        pub fn lock<T>(mutex: &loom::sync::Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }
}

mod sync {
    use atomic::Ordering::{Acquire, Release};
    pub use loom::sync::{Arc, Mutex, atomic};

    /// Loom has none. The flag lets it see the ordering that the standard one promises.
    pub struct OnceLock<T> {
        value: std::sync::OnceLock<T>,
        is_set: atomic::AtomicBool,
    }

    impl<T> Default for OnceLock<T> {
        fn default() -> Self {
            Self { value: Default::default(), is_set: Default::default() }
        }
    }

    impl<T> OnceLock<T> {
        pub fn set(&self, value: T) -> Result<(), T> {
            self.value.set(value).inspect(|()| self.is_set.store(true, Release))
        }

        pub fn get(&self) -> Option<&T> {
            self.is_set.load(Acquire).then(|| self.value.get()).flatten()
        }
    }
}
