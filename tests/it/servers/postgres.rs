use super::Backend;

pub fn direct() -> Backend {
    unimplemented!()
}

pub fn pooled() -> Backend {
    unimplemented!()
}
