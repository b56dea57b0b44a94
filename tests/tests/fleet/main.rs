//! Many hosts, TLS, the exports and the collector, with real daemons and outside servers.

mod access;
mod certificates;
mod collector;
mod conformance;
mod hosts;
mod http;
mod otlp;
mod ranges;
mod support;
mod tls;
mod upgrade;
mod web;
