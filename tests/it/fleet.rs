//! `fleet` with stand-ins for sinfo, srun and kubectl. tools/e2e/test-slurm.sh does the same with a real Slurm.

use serde_json::{Value, json};

use crate::support::Sandbox;

const SINFO: &str = "\
old01|idle|gpu:k40:2(S:0,1)|intel,kepler|gpu
old02|allocated|gpu:k40:2(S:0,1)|intel,kepler|gpu
old02|allocated|gpu:k40:2(S:0,1)|intel,kepler|long
new1|mixed|gpu:4|intel,v100,r740|gpu
new2|down*|gpu:4|intel,v100|gpu
odd|idle|gpu:1|intel|gpu
cpu1|idle|(null)|intel|cpu";

fn slurm(listing: &str) -> Sandbox {
    let sandbox = Sandbox::workshop();
    sandbox.write("sinfo.txt", listing);
    sandbox.script("bin/sinfo", "cat sinfo.txt");
    sandbox
}

fn table(fleet: &Value) -> String {
    let groups = fleet["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| format!("{} {}", group["hostlist"], group["verdict"]).replace('"', ""));
    groups.collect::<Vec<_>>().join(", ")
}

#[test]
#[cfg(unix)]
fn slurm_nodes_are_grouped_and_none_is_left_out() {
    let sandbox = slurm(SINFO);
    let line = "fleet torch==1.3.1 --python 3.7 --offline";
    let fleet = sandbox.json(line);
    assert_eq!(
        table(&fleet),
        "odd unknown, old[01-02] fails, new1 runs, new2 unknown, cpu1 null"
    );
    assert_eq!(
        fleet["placement"],
        json!({"constraint": "--constraint=v100", "exclude": "--exclude=\"odd,old[01-02]\"", "affinity": null})
    );
    assert_eq!(
        (
            fleet["builds"].as_array().unwrap().len(),
            &fleet["builds"][0]["choice"]["packages"]["torch"]
        ),
        (1, &"1.3.0".into())
    );
    let outcome = sandbox.run(line);
    assert!(
        outcome.code == 1
            && outcome
                .stdout
                .contains("new2: state down. By its listed GPUs the verdict would be runs."),
        "{}",
        outcome.stdout
    );
    assert_eq!(
        sandbox
            .run("fleet torch==1.3.0 --python 3.7 --offline")
            .code,
        3
    );

    let flags = sandbox.run("flags --slurm");
    assert!(
        flags.stdout == "3.5;7.0\n" && flags.stderr.contains("The GPUs of odd are not known"),
        "{}",
        flags.stderr
    );
    assert_eq!(
        sandbox.json("resolve --slurm --python 3.7 --offline")["choice"]["packages"]["torch"],
        "1.3.0"
    );
    assert_eq!(
        sandbox.json("build torch==1.13.1 --slurm --plan")["setup"]["label"],
        "cu118.sm35.sm70"
    );
    sandbox.script(
        "bin/sinfo",
        "echo 'slurm_load_partitions: Unable to contact slurm controller' >&2; exit 1",
    );
    sandbox.assert_error(line, &["sinfo", "Unable to contact"]);
    Sandbox::new().assert_error(line, &["neither sinfo nor kubectl"]);
}

#[test]
#[cfg(unix)]
fn a_probe_replaces_the_listing_and_a_silent_node_is_unknown() {
    let sandbox = slurm(SINFO);
    let answer = "case \"$*\" in *nodelist=old02*) echo 'srun: error: Unable to allocate resources' >&2; exit 1 ;; *nodelist=old*) gpu=K40 driver=470.256.02 ;; *) gpu=T4 driver=410.48 ;; esac";
    sandbox.script(
        "bin/srun",
        &format!("{answer}\necho Welcome\nshift 9\n$RUNNER \"$@\" --gpu $gpu --driver $driver"),
    );
    let fleet = sandbox.json("fleet torch==1.3.0 --python 3.7 --offline --probe --save nodes");
    assert_eq!(
        table(&fleet),
        "old01 runs, new1,odd fails, old02 unknown, new2 unknown, cpu1 null"
    );
    sandbox.write("nodes/lost.json", "");
    assert_eq!(
        table(&sandbox.json("fleet torch==1.3.0 --python 3.7 --offline --machine nodes")),
        "old01 runs, new1,odd fails, old02 unknown, new2 unknown, cpu1 null, lost unknown"
    );
}

#[test]
fn the_fewest_builds_cover_a_fleet_that_no_one_build_does() {
    let sandbox = Sandbox::new();
    let builds = |line: &str| {
        let fleet = sandbox.json(&format!(
            "fleet {line} --offline --gpu K80 --gpu 1080ti --gpu A100 --gpu 5090"
        ));
        fleet["builds"]
            .as_array()
            .unwrap()
            .iter()
            .map(|build| build["groups"].as_array().unwrap().len())
            .collect::<Vec<_>>()
    };
    for target in ["torch==2.8.0 --python 3.10", "@cu12-86.so"] {
        assert_eq!((builds(target).len(), builds(target).iter().sum()), (2, 4));
    }
    assert_eq!(
        sandbox.json("fleet @cu12-86.so --gpu titanx")["builds"][0]["command"],
        "kernelfit build SOURCE --gpu 5.2 --gpu 6.1"
    );
}

fn node(name: &str, ready: bool, labels: Value) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}], "capacity": {"cpu": "8"}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

#[test]
#[cfg(unix)]
fn kubernetes_labels_give_the_affinity() {
    let sandbox = Sandbox::workshop();
    let t4 = |driver: &str| json!({"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.compute.major": "7", "nvidia.com/gpu.compute.minor": "5", "nvidia.com/cuda.driver.major": driver});
    let mut nodes = vec![
        node("a", true, t4("550")),
        node(
            "b",
            true,
            json!({"cloud.google.com/gke-accelerator": "nvidia-tesla-k80"}),
        ),
        node("c", false, t4("550")),
        node("d", true, json!({})),
    ];
    let fleet = |nodes: &[Value]| {
        sandbox.write(
            "nodes.json",
            json!({"apiVersion": "v1", "kind": "List", "items": nodes}).to_string(),
        );
        sandbox.json("fleet @cu12-75-zstd.so")
    };
    sandbox.script("bin/kubectl", "cat nodes.json");
    let first = fleet(&nodes);
    assert_eq!(table(&first), "b fails, a runs, c unknown, d null");
    assert!(first["placement"]["affinity"].as_str().unwrap().ends_with(
        "- key: nvidia.com/gpu.product\n          operator: In\n          values: [\"Tesla-T4\"]"
    ));
    assert_eq!(
        sandbox.json("fleet @cu12-75-zstd.so --machine nodes.json"),
        first
    );

    nodes.push(node("e", true, t4("535")));
    assert!(fleet(&nodes)["placement"]["affinity"].as_str().unwrap().ends_with(
        "- key: nvidia.com/cuda.driver.major\n          operator: In\n          values: [\"550\"]"
    ));
    nodes.push(node("f", true, json!({"accelerator": "t4"})));
    assert!(
        fleet(&nodes)["placement"]["affinity"]
            .as_str()
            .unwrap()
            .ends_with("operator: NotIn\n          values: [\"b\",\"e\"]")
    );
    sandbox.write("pods.json", r#"{"items": [{"kind": "Pod"}]}"#);
    sandbox.assert_error(
        "fleet @cu12-86.so --machine pods.json",
        &["pods.json", "no nodes"],
    );
}

#[test]
#[cfg(unix)]
fn ten_thousand_nodes_are_judged_as_their_kinds() {
    let lines = (0..10_000).map(|number| {
        format!(
            "n{number:05}|idle|gpu:{}:4|rack{}|gpu\n",
            ["k40", "a10"][number / 5000],
            number / 40
        )
    });
    let fleet = slurm(&lines.collect::<String>()).json("fleet @cu12-86.so");
    assert_eq!(
        (table(&fleet), fleet["gpus"].as_array().unwrap().len()),
        ("n[00000-04999] fails, n[05000-09999] runs".into(), 2)
    );
    assert_eq!(fleet["placement"]["constraint"], Value::Null);
}

#[test]
#[cfg(unix)]
fn the_caller_s_job_and_settings_do_not_narrow_the_fleet() {
    let mut sandbox = slurm("a|idle|gpu:t4:1|x|closed\na|idle|gpu:t4:1|x|open");
    sandbox.set("SINFO_PARTITION", "closed");
    sandbox.set("SLURM_JOB_ID", "7");
    sandbox.script("bin/sinfo", "[ -n \"$SINFO_PARTITION\" ] || cat sinfo.txt");
    sandbox.script(
        "bin/srun",
        "[ \"$SLURM_JOB_ID$9\" = --partition=closed,open ] && shift 9 && $RUNNER \"$@\" --gpu 3090",
    );
    assert_eq!(table(&sandbox.json("fleet @cu12-86.so --probe")), "a runs");
}

#[test]
fn nodes_without_a_gpu_are_not_unknown_and_no_snapshot_is_passed_over() {
    let sandbox = Sandbox::new();
    let mut with_network_card = node("b", true, json!({}));
    with_network_card["status"]["capacity"]["nvidia.com/hostdev"] = "1".into();
    sandbox.write(
        "nodes/k8s.json.txt",
        json!({"items": [node("a", false, json!({})), with_network_card]}).to_string(),
    );
    sandbox.run("gpus --gpu T4 --save nodes/C.JSON");
    assert_eq!(
        table(&sandbox.json("fleet @cu12-86.so --machine nodes")),
        "C fails, a,b null"
    );
}
