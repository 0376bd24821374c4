//! What the dynamic loader would do with a package's files. This is evidence: `rules::loading` judges it.

use serde::{Deserialize, Serialize};

use super::inventory::is_default;
use super::version::Release;

/// The loader's work for one installed package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Loading {
    /// The host that is imported before it.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: Vec<Attempt>,
    /// The packages, or the system's folders, whose copies of NVIDIA's libraries it ends up with.
    #[serde(skip_serializing_if = "is_default")]
    pub lenders: Vec<String>,
    /// Installed libraries that it finds only if the program asks it to look.
    #[serde(skip_serializing_if = "is_default")]
    pub on_request: Vec<Found>,
    /// A change to the search path with which every attempt was seen to fare better.
    #[serde(skip_serializing_if = "is_default")]
    pub path_cure: Option<PathCure>,
    /// What a hook would have to load for the same effect.
    #[serde(skip)]
    pub preload: Option<Preload>,
    /// The hook of `fix` that loads libraries for it.
    #[serde(skip_serializing_if = "is_default")]
    pub hook: Option<String>,
    /// The glibc that it was followed with.
    #[serde(skip_serializing_if = "is_default")]
    pub glibc: Option<Release>,
}

/// Libraries to load, in this order, before any of these modules is imported.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Preload {
    pub modules: Vec<String>,
    pub libraries: Vec<String>,
}

/// One `import` or `dlopen`, with all that it brings in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attempt {
    /// A path within the package, or the name of a library that is opened by name.
    pub file: String,
    /// Whether the package's facts say that it cannot do without it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_required: bool,
    /// The package's own GPU files that it brings in.
    #[serde(skip_serializing_if = "is_default")]
    pub covers: Vec<String>,
    /// Empty if it loads. All libraries that are missing are listed, and one fault of any other kind.
    #[serde(skip_serializing_if = "is_default")]
    pub faults: Vec<LoadFault>,
    /// The newest glibc whose symbols it uses.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_glibc: Option<Release>,
    /// A file that it brings in and that wants an executable stack.
    #[serde(skip_serializing_if = "is_default")]
    pub executable_stack: Option<String>,
}

/// A file that the loader came across.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Found {
    pub path: String,
    /// The package that installed it.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// Whether it belongs to the machine, and not to the environment.
    #[serde(skip_serializing_if = "is_default")]
    pub is_system: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadFault {
    /// The file that asks for what is lacking.
    pub wanted_by: Found,
    pub lack: Lack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Lack {
    /// No folder that is searched has it.
    Library {
        name: String,
        /// The folders that were searched before the system's own.
        searched: Vec<String>,
        whereabouts: Whereabouts,
        /// Whether code asks for it at run time, so that no table of the file names it.
        is_opened: bool,
    },
    /// The first file of that name is no library.
    Damaged { file: Found, cause: String },
    /// The library that was loaded does not define a symbol version, such as `GLIBCXX_3.4.30`.
    Version { version: String, provider: Found },
    Symbol {
        name: String,
        version: Option<String>,
        /// The library that should have defined it, where that can be told.
        provider: Option<Found>,
        /// Which C++ ABI `wanted_by` has, if the provider has the other.
        other_abi: Option<CxxAbi>,
    },
}

/// What there is of a library that was not found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Whereabouts {
    Nowhere,
    /// A package's record lists it, and the file is not there.
    Gone(Found),
    /// It is installed in a folder that is not searched.
    OffPath(Found),
    /// Only another version of it is installed.
    OtherVersion(Found),
    /// The system that it would come from is not in view, as for a Windows folder on Linux.
    OutOfView,
}

/// The two layouts of `std::string` in GCC's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CxxAbi {
    Old,
    New,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PathCure {
    /// Leave `folders` out of `LD_LIBRARY_PATH`, which then holds `rest`.
    Remove {
        folders: Vec<String>,
        rest: Vec<String>,
        /// The copy in one of them that wins, and the one that would win otherwise.
        winner: Found,
        hidden: Option<Found>,
    },
    /// Put these folders on the search path.
    Add(Vec<String>),
}

/// A file that a package installed and another one has replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overwritten {
    pub path: String,
    pub by: String,
}

impl Lack {
    /// The name of the library that was not found.
    pub fn library(&self) -> Option<&str> {
        if let Self::Library { name, .. } = self {
            Some(name)
        } else {
            None
        }
    }

    /// The file that is at fault or should have served, where there is one.
    pub fn provider(&self) -> Option<&Found> {
        match self {
            Self::Library {
                whereabouts: Whereabouts::Gone(file),
                ..
            }
            | Self::Damaged { file, .. } => Some(file),
            Self::Library { .. } => None,
            Self::Version { provider, .. } => Some(provider),
            Self::Symbol { provider, .. } => provider.as_ref(),
        }
    }
}
