//! Stand-ins for nvcc, g++ and Python, so that `build` runs its real steps and scripts without a toolkit.

use super::{Sandbox, fixture_path};

const SYSTEM_TOOLS: &str = "sh env rm mkdir ln cp mv chmod cat sed tr grep cut dirname basename uname tar xz gzip curl \
    sha256sum sleep git mktemp awk nproc";

/// It logs its arguments, and "compiles" by copying a fixture that has the target.
pub fn nvcc(release: &str) -> String {
    format!(
        r#"[ "$1" != --version ] || {{ echo "Cuda compilation tools, release {release}, V{release}.0"; exit; }}
echo "$@" >>"$HOME/nvcc.log"
case "$*" in *sm_35*) fixture=cu11-35-60-ptx60.so ;; *) fixture=cu12-86.so ;; esac
for word; do [ "$previous" != -o ] || cp "{}$fixture" "$word"; previous=$word; done"#,
        fixture_path("")
    )
}

/// `pip wheel` and `cmake --build` run the project's build.sh.
const PYTHON: &str = r#"echo "$@" >>"$HOME/python.log"
case "$(basename "$0") $1 $2 $3" in
*" -m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/cmake" ;;
*" -m pip wheel") mkdir -p "$8" && DIST=$8 sh build.sh ;;
*/trial.py*) [ ! -e "$HOME/trial.json" ] || cp "$HOME/trial.json" "$2" ;;
"cmake --build "*) mkdir -p "$2" && BUILD=$2 sh build.sh ;;
esac"#;

/// The processor that scripts run on, which under an emulator is not the program's.
pub fn processor() -> String {
    let output = std::process::Command::new("uname")
        .arg("-m")
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Sandbox {
    /// With the ordinary tools of this machine, gcc 11 and Python 3.11, but no toolkit, apt or conda.
    pub fn workshop() -> Self {
        let mut sandbox = Self::new();
        if cfg!(target_os = "linux") {
            sandbox.set("KERNELFIT_PLATFORM", &format!("linux-{}", processor()));
        }
        sandbox.write("home/nvcc.log", "");
        sandbox.script("bin/g++", "echo '#define __GNUC__ 11'");
        sandbox.script("bin/python3.11", PYTHON);
        #[cfg(unix)]
        for name in SYSTEM_TOOLS.split_whitespace() {
            let folders: Vec<_> =
                std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
            if let Some(real) = folders
                .iter()
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())
            {
                std::os::unix::fs::symlink(real, sandbox.path("bin").join(name)).unwrap();
            }
        }
        sandbox
    }

    pub fn toolkit(&self, folder: &str, release: &str) {
        self.script(&format!("{folder}/bin/nvcc"), &nvcc(release));
    }
}
