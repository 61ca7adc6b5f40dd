use super::Backend;

pub fn single() -> Backend {
    unimplemented!()
}
