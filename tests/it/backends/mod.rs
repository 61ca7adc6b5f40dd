//! What is particular to each backend: logins, TLS, replicas and the ways in which it fails.

mod etcd;
mod mysql;
mod postgres;
mod redis;
mod zookeeper;
