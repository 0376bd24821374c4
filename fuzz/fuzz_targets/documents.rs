//! The other texts: requirements, lock files, listings, settings, snapshots, matrix files, projects, and what
//! sinfo, kubectl and nvidia-smi print. The first file's name says which.
#![no_main]

use kernelfit::Machine;
use kernelfit::internal::{self, Node};
use kernelfit_fuzz::{lay_out, members};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let files = members(data);
    let Some((name, _)) = files.first() else {
        return;
    };
    let (scratch, path) = (lay_out(&files), format!("input/{name}"));
    let (machines, options) = (&scratch.machines[..1], &scratch.options);
    let judge = |nodes: Vec<Node>| drop(internal::fleet(&["torchvision==0.14.1"], &nodes, options));
    match *name {
        "requirements.txt" | "uv.lock" | "pylock.toml" => scratch.check(&path),
        "machine.json" => Node::load(path.as_ref()).into_iter().for_each(judge),
        "sinfo" => Node::from_slurm(None, None, options)
            .into_iter()
            .for_each(judge),
        "nvidia-smi" => drop(Machine::detect()),
        "matrix.toml" => drop(internal::plan_matrix(
            path.as_ref(),
            machines,
            options,
            &Default::default(),
        )),
        "setup.py" => drop(internal::plan_build(
            "input",
            machines,
            options,
            &Default::default(),
        )),
        _ => {}
    }
});
