//! Settings that the commands share.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Platform, Release};

type Callback = dyn Fn(&str, u64, u64) + Send + Sync;

/// How targets are found and fetched. Start from [`Options::default`].
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The Python environment to use instead of the active one: its folder or its interpreter.
    pub env: Option<PathBuf>,
    /// The Python to choose wheels for. By default, the environment's.
    pub python: Option<Release>,
    /// The glibc to choose wheels for. By default, the machine's.
    pub glibc: Option<Release>,
    /// The platform to choose wheels for. By default, the machine's.
    pub platform: Option<Platform>,
    /// Judge a requirement without the GPU libraries that it depends on.
    pub no_deps: bool,
    /// Read the wheel even where the catalog has the answer.
    pub measure: bool,
    /// The machines are not this one, so a library that this one lacks may be there all the same.
    pub elsewhere: bool,
    /// Never use the network.
    pub offline: bool,
    /// The package index. By default, that of pip's or uv's settings.
    pub index_url: Option<String>,
    /// Further package indexes.
    pub extra_index_urls: Vec<String>,
    /// Folders and pages that list wheels.
    pub find_links: Vec<String>,
    /// Use `find_links` alone.
    pub no_index: bool,
    /// Where results are kept. By default `KERNELFIT_CACHE_DIR`, or else the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// A requirements file has asked for them with `--pre`.
    pub(crate) prereleases: bool,
    pub(crate) progress: Option<Arc<Callback>>,
    pub(crate) steps: Option<Arc<Callback>>,
}

impl Options {
    /// Calls `report` with a file's name, the bytes read so far and the bytes to read, during downloads.
    pub fn on_progress(&mut self, report: impl Fn(&str, u64, u64) + Send + Sync + 'static) {
        self.progress = Some(Arc::new(report));
    }

    /// Calls `report` with the title of a step of long work, the parts of it that are done, and their number
    /// or 0.
    #[doc(hidden)]
    pub fn on_step(&mut self, report: impl Fn(&str, u64, u64) + Send + Sync + 'static) {
        self.steps = Some(Arc::new(report));
    }

    /// Stating a Python or platform means that the question is about some other environment than the active one.
    pub(crate) fn is_about_another_python(&self) -> bool {
        self.env.is_none() && (self.python.is_some() || self.platform.is_some())
    }

    /// The same options without the flags that name an index.
    pub(crate) fn without_indexes(&self) -> Self {
        Self {
            index_url: None,
            extra_index_urls: Vec::new(),
            find_links: Vec::new(),
            no_index: false,
            ..self.clone()
        }
    }

    /// The variables that lead a pip which we start to the same indexes.
    pub(crate) fn for_pip(&self) -> Vec<(String, String)> {
        let is_local = self.no_index || self.offline;
        let all = [
            ("PIP_INDEX_URL", self.index_url.clone().unwrap_or_default()),
            ("PIP_EXTRA_INDEX_URL", self.extra_index_urls.join(" ")),
            ("PIP_FIND_LINKS", self.find_links.join(" ")),
            ("PIP_NO_INDEX", if is_local { "1" } else { "" }.to_owned()),
        ];
        let set = all.into_iter().filter(|(_, value)| !value.is_empty());
        set.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub(crate) fn report_step(&self, title: &str, done: u64, total: u64) {
        if let Some(report) = &self.steps {
            report(title, done, total);
        }
    }

    pub(crate) fn report_progress(&self, name: &str, done: u64, total: u64) {
        if let Some(report) = &self.progress {
            report(name, done, total);
        }
    }
}
