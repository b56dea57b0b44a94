//! The Kubernetes manifest, before a real API server. No node runs it.

use std::fs;

use profd_tests::{World, built, project_path};

use super::VERSION;

#[test]
fn the_api_server_admits_the_daemon_set_and_its_pod() {
    let tools = ["etcd", "kube-apiserver", "kubectl", "openssl", "ip"];
    let Some(world) = World::new(&tools) else { return };
    fs::copy(project_path("packaging/kubernetes.yaml"), world.path("kubernetes.yaml")).unwrap();
    let script = include_str!("kubernetes.sh");
    let applied = world.run("unshare", &["--net", "bash", "-euo", "pipefail", "-c", script]).ok();

    let pod = applied.json();
    assert_eq!(pod["spec"]["hostPID"], true);
    let container = &pod["spec"]["containers"][0];
    assert!(container["image"].as_str().unwrap().ends_with(&format!("/profd:{VERSION}")));
    let given = container["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let arguments: Vec<_> = given.chain(["--config", "/dev/null", "--check-config"]).collect();
    world.run(built("profd"), &arguments).ok();
}
