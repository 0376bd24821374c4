//! The facts about one machine in words, each with its line.

use super::Clue;
use super::case::Case;
use super::facts::Fact;

impl Case {
    pub fn clues(&self) -> Vec<Clue> {
        let mut clues: Vec<Clue> = Vec::new();
        for found in &self.facts {
            let fact = match &found.fact {
                Fact::Symptom { .. } | Fact::Known(..) => "the error".to_owned(),
                Fact::Signed(project) => format!("raised in {}", project.name),
                Fact::Gpu(mention) if mention.is_bystander => {
                    format!("{}, which is not at fault", mention.gpu.name)
                }
                Fact::Gpu(mention) => format!("GPU {}", mention.gpu.name),
                Fact::OtherMaker => "another maker's GPU".into(),
                Fact::Capability(cc) => format!("compute capability {cc}"),
                Fact::Driver(driver) => format!("driver {driver}"),
                Fact::DriverCuda(cuda) => {
                    format!("the driver allows up to CUDA {cuda}; that is no installed toolkit")
                }
                Fact::Nvcc(cuda) => format!("nvcc {cuda}"),
                Fact::Runtime(cuda) => format!("CUDA runtime {cuda}"),
                Fact::SomeCuda(cuda) => format!("some CUDA {cuda}"),
                Fact::Listed { package, .. } if package.starts_with("nvidia-") => continue,
                Fact::Version { package, version } | Fact::Listed { package, version } => format!(
                    "{} {version}",
                    crate::model::known::package_name(package).unwrap_or(package)
                ),
                Fact::BuiltWith {
                    package,
                    cuda: None,
                } => format!("{package} has no CUDA"),
                Fact::BuiltWith {
                    package,
                    cuda: Some(cuda),
                } => {
                    format!("{package} is built with CUDA {cuda}")
                }
                Fact::Targets { package, .. } => {
                    format!(
                        "targets of {}",
                        if package.is_empty() {
                            "the build"
                        } else {
                            package
                        }
                    )
                }
                Fact::BuiltFor(release) => {
                    format!(
                        "a wheel that was built for {} {release}",
                        self.host().unwrap_or("release")
                    )
                }
                Fact::SelfBuilt(package) if package.is_empty() => {
                    "something was compiled locally".into()
                }
                Fact::SelfBuilt(package) => format!("{package} was compiled locally"),
                Fact::Failing(name) if Some(name.as_str()) == self.failing_package() => {
                    format!("raised in {name}")
                }
                Fact::BuildFailure(failure) if Some(failure) == self.build_failure() => {
                    "the error".to_owned()
                }
                Fact::Site(site) if Some(site.as_str()) == self.site() => {
                    format!("packages in {site}")
                }
                Fact::Python(python) => format!("Python {python}"),
                Fact::Platform(platform) if *platform == self.platform() => platform.to_string(),
                Fact::Gcc(gcc) => format!("gcc {gcc}"),
                _ => continue,
            };
            if !clues
                .iter()
                .any(|clue| clue.fact == fact && (fact != "the error" || clue.line == found.line))
            {
                clues.push(Clue {
                    fact,
                    line: found.line,
                    quote: found.quote.clone(),
                });
            }
        }
        clues
    }
}
