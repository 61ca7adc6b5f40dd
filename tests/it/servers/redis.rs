use super::Backend;

pub fn single() -> Backend {
    unimplemented!()
}

pub fn sentinel() -> Backend {
    unimplemented!()
}

pub fn cluster() -> Backend {
    unimplemented!()
}
