//! Opens a package's files in the order that the package does, after its host's.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use kernelfit_fatbin::links::Links;

use super::Surroundings;
use super::process::{Object, Opened, Process};
use super::search::{Route, Search};
use crate::Release;
use crate::files::name_of;
use crate::model::inventory::Linkage;
use crate::model::loading::{Attempt, Lack, LoadFault, Loading, Whereabouts};
use crate::model::package::Package;
use crate::model::platform::Os;
use crate::model::{known, library_names};
use crate::rules::package::cuda_of;

/// Follows packages under one search path.
pub(super) struct Follower<'a> {
    surroundings: &'a Surroundings<'a>,
    library_path: Vec<PathBuf>,
    /// Python as it starts.
    start: Option<Process>,
    /// The hosts that have been followed, by their place.
    hosts: HashMap<usize, Followed>,
}

#[derive(Clone, Default)]
pub(super) struct Followed {
    pub loading: Loading,
    /// The process once the package is imported. `None` if that fails.
    imported: Option<Process>,
    /// Every file that an attempt brought in.
    pub loaded: Vec<PathBuf>,
    pub from_library_path: Vec<PathBuf>,
    pub system_files: BTreeSet<PathBuf>,
}

impl Followed {
    /// How many attempts failed.
    pub fn fault_count(&self) -> usize {
        self.loading
            .attempts
            .iter()
            .filter(|attempt| !attempt.faults.is_empty())
            .count()
    }

    pub fn lacks_what_is_required(&self) -> bool {
        self.loading.attempts.is_empty()
            || self
                .loading
                .attempts
                .iter()
                .any(|attempt| attempt.is_required && !attempt.faults.is_empty())
    }

    pub fn is_at_fault(&self, file: &Path) -> bool {
        let mut faults = self
            .loading
            .attempts
            .iter()
            .flat_map(|attempt| &attempt.faults);
        faults.any(|fault| {
            let mut involved = [&fault.wanted_by].into_iter().chain(fault.lack.provider());
            involved.any(|found| Path::new(&found.path) == file)
        })
    }
}

/// A library of the package that is followed.
struct OwnFile<'a> {
    name: &'a str,
    path: &'a Path,
    links: Option<Arc<Links>>,
}

impl<'a> Follower<'a> {
    pub fn new(surroundings: &'a Surroundings<'a>, library_path: Vec<PathBuf>) -> Self {
        Self {
            surroundings,
            library_path,
            start: None,
            hosts: HashMap::new(),
        }
    }

    pub fn follow(&mut self, place: usize) -> Followed {
        if let Some(followed) = self.hosts.get(&place) {
            return followed.clone();
        }
        let surroundings = self.surroundings;
        let library_path = self.library_path.clone();
        let search = Search::new(surroundings, &library_path, place);
        let package = &surroundings.packages[place];
        let files = own_files(surroundings, place);
        let mut followed = Followed::default();
        let mut process = self
            .start
            .get_or_insert_with(|| Process::start(&search))
            .clone();
        let is_host = known::host(&package.name).is_some();
        if !is_host && let Some(host) = host_of(&search, package, &files) {
            followed.loading.host = Some(surroundings.packages[host].name.clone());
            // What would go wrong after a host that does not load is aftermath.
            let Some(imported) = self.follow(host).imported else {
                return followed;
            };
            process = imported;
        }
        let mut run = Run {
            search: &search,
            package,
            files: &files,
            process,
            followed,
        };
        run.all();
        if is_host {
            self.hosts.insert(place, run.followed.clone());
        }
        run.followed
    }
}

fn own_files<'a>(surroundings: &Surroundings<'a>, place: usize) -> Vec<OwnFile<'a>> {
    let mut files = Vec::new();
    for (name, path) in &surroundings.files[place] {
        let links = surroundings
            .real(path)
            .and_then(|real| surroundings.links(&real).ok());
        files.push(OwnFile { name, path, links });
    }
    files
}

/// The installed host that the package requires, is known to import, or is linked against.
fn host_of(search: &Search, package: &Package, files: &[OwnFile]) -> Option<usize> {
    let needed = files
        .iter()
        .filter_map(|file| file.links.as_ref())
        .flat_map(|links| &links.needed);
    let name = package.host_name().or(search.facts.after.as_deref());
    let name = name.or_else(|| {
        needed
            .into_iter()
            .find_map(|name| known::host_with_library(name))
    })?;
    search.surroundings.place_of(name)
}

/// The following of one package.
struct Run<'r> {
    search: &'r Search<'r>,
    package: &'r Package,
    files: &'r [OwnFile<'r>],
    process: Process,
    followed: Followed,
}

impl Run<'_> {
    fn all(&mut self) {
        let facts = &self.search.facts;
        let files = self.files;
        self.run_the_hook();
        let mut is_imported = true;
        for (index, wanted) in facts.files.iter().enumerate() {
            let is_wanted = |file: &&OwnFile| {
                file.name
                    .strip_prefix(wanted.as_str())
                    .is_some_and(|rest| rest.starts_with('.'))
            };
            if is_imported && let Some(file) = files.iter().find(is_wanted) {
                let opened = self.process.open_file(self.search, file.path);
                is_imported = self.record(file.name, true, opened);
            }
            if index == 0 {
                self.preload();
            }
        }
        self.followed.loading.glibc = self.glibc();
        if !is_imported {
            return;
        }
        let main = known::package(&self.package.name).map_or(&[][..], |known| &known.main);
        let surroundings = self.search.surroundings;
        let mut roots = roots(self.package, files);
        roots.retain(|file| {
            surroundings
                .real(file.path)
                .is_none_or(|real| self.process.at(&real).is_none())
        });
        let (first, others): (Vec<_>, Vec<_>) = roots
            .into_iter()
            .partition(|file| main.contains(&known::stem(file.name)));
        for file in first {
            let opened = self.process.open_file(self.search, file.path);
            self.record(file.name, false, opened);
        }
        self.followed.imported = Some(self.process.clone());
        self.open_by_name();
        if facts.needs_headers {
            self.look_for_headers();
        }
        let base = self.process.clone();
        for file in others {
            let first = self.process.objects.len();
            let mut opened = self.process.open_file(self.search, file.path);
            if opened.faults.is_empty() {
                opened.faults = self
                    .open_parts(first)
                    .into_iter()
                    .flat_map(|(_, part)| part.faults)
                    .collect();
            }
            self.record(file.name, false, opened);
            self.process = base.clone();
        }
    }

    /// Like the hook itself, this passes over a library that does not load.
    fn run_the_hook(&mut self) {
        let Some(hook) = self.search.surroundings.hook_of(self.search.place) else {
            return;
        };
        self.followed.loading.hook = Some(hook.path.display().to_string());
        for library in &hook.libraries {
            let opened = self.process.open_file(self.search, library);
            if opened.faults.is_empty() {
                self.record(&name_of(library), false, opened);
            }
        }
    }

    /// A package that compiles at run time needs CUDA's headers, which come with the runtime's wheel.
    fn look_for_headers(&mut self) {
        let surroundings = self.search.surroundings;
        let row =
            cuda_of(self.package).and_then(|cuda| library_names::of_release("cudart", cuda, None));
        let (Some((row, name)), Some(own)) = (
            row.and_then(|row| Some((row, row.on(self.os())?))),
            self.files.first(),
        ) else {
            return;
        };
        let has_the_wheel = row
            .wheel
            .is_some_and(|wheel| surroundings.place_of(wheel).is_some());
        if has_the_wheel || surroundings.has_headers(&self.followed.loaded) {
            return;
        }
        let lack = Lack::Library {
            name: name.to_owned(),
            searched: Vec::new(),
            whereabouts: Whereabouts::Nowhere,
            is_opened: true,
        };
        let wanted_by = surroundings.found(own.path);
        let faults = vec![LoadFault { wanted_by, lack }];
        self.record(
            name,
            true,
            Opened {
                faults,
                objects: Vec::new(),
            },
        );
    }

    /// The libraries that the package takes from NVIDIA's wheels, whatever the search path says.
    fn preload(&mut self) {
        let Some(cuda) = cuda_of(self.package) else {
            return;
        };
        for stem in &self.search.facts.preloads {
            let name =
                library_names::of_release(stem, cuda, None).and_then(|row| row.on(self.os()));
            if let Some(path) = name.and_then(|name| self.search.in_wheels(name).next()) {
                self.process.open_file(self.search, &path);
            }
        }
    }

    fn os(&self) -> Os {
        let is_windows = self
            .files
            .iter()
            .any(|file| file.links.as_ref().is_some_and(|links| links.is_windows));
        if is_windows { Os::Windows } else { Os::Linux }
    }

    /// The libraries that the package opens by name, and the parts that those open in turn.
    fn open_by_name(&mut self) {
        let facts = &self.search.facts;
        let surroundings = self.search.surroundings;
        let is_own =
            |object: &Rc<Object>| surroundings.owner(&object.path) == Some(self.search.place);
        let has_kernels = self
            .package
            .libraries
            .iter()
            .any(|library| !library.groups.is_empty());
        if !facts.opens.is_empty()
            && has_kernels
            && let Some(cuda) = cuda_of(self.package)
        {
            // Which of its files makes the call is not known, so any may.
            let openers: Vec<_> = self
                .process
                .objects
                .iter()
                .filter(|object| is_own(object))
                .cloned()
                .collect();
            for stem in &facts.opens {
                let major = facts.cudnn.filter(|_| known::cudnn().stems.contains(stem));
                let row = library_names::of_release(stem, cuda, major);
                let Some(name) = row.and_then(|row| row.on(self.os())) else {
                    continue;
                };
                let mut best: Option<Opened> = None;
                for opener in &openers {
                    let opened = self.process.open_name(self.search, name, opener);
                    let is_found = !opened.objects.is_empty() || opened.faults.is_empty();
                    best = Some(opened);
                    if is_found {
                        break;
                    }
                }
                if let Some(opened) = best {
                    self.record(name, true, opened);
                }
            }
        }
        // Parts of a library that only its host has loaded are the host's affair.
        let first = self
            .process
            .objects
            .iter()
            .position(|object| self.followed.loaded.contains(&object.path));
        for (name, opened) in self.open_parts(first.unwrap_or(self.process.objects.len())) {
            self.record(&name, true, opened);
        }
    }

    /// Opens the parts of NVIDIA's libraries among the objects from `first` on.
    fn open_parts(&mut self, first: usize) -> Vec<(String, Opened)> {
        let mut all = Vec::new();
        // Opening a part adds to the objects.
        let loaded = self.process.objects[first..].to_vec();
        for object in loaded {
            let name = name_of(&object.path);
            for part in known::vendor(&name)
                .map(|vendor| vendor.parts_of(&name))
                .unwrap_or_default()
            {
                let opened = self.process.open_name(self.search, &part, &object);
                all.push((part, opened));
            }
        }
        all
    }

    /// Returns whether it loaded.
    fn record(&mut self, file: &str, is_required: bool, opened: Opened) -> bool {
        let surroundings = self.search.surroundings;
        let mut attempt = Attempt {
            file: file.to_owned(),
            is_required,
            faults: opened.faults,
            ..Attempt::default()
        };
        for object in opened
            .objects
            .iter()
            .filter(|object| object.path.has_root())
        {
            let name = name_of(&object.path);
            let followed = &mut self.followed;
            followed.loaded.push(object.path.clone());
            match object.route {
                Route::LibraryPath => followed.from_library_path.push(object.path.clone()),
                Route::OnRequest => followed
                    .loading
                    .on_request
                    .push(surroundings.found(&object.path)),
                Route::Plain => {}
            }
            let owner = surroundings.owner(&object.path);
            if known::vendor(&name).is_some_and(known::Vendor::has_kernels) {
                let real = surroundings
                    .real(&object.path)
                    .unwrap_or_else(|| object.path.clone());
                let lender = match owner {
                    Some(place) => surroundings.packages[place].name.clone(),
                    None => real.parent().unwrap_or(&real).display().to_string(),
                };
                if !followed.loading.lenders.contains(&lender) {
                    followed.loading.lenders.push(lender);
                }
                if owner.is_none() {
                    followed.system_files.insert(real);
                }
            }
            let Some(links) = &object.links else { continue };
            if links.wants_executable_stack && attempt.executable_stack.is_none() {
                attempt.executable_stack = Some(name.into_owned());
            }
            // The system's own libraries suit the system's glibc, whichever machine that is.
            if owner.is_some() {
                let versions = links
                    .origins
                    .iter()
                    .filter_map(|origin| origin.version.as_deref());
                attempt.needs_glibc = attempt.needs_glibc.max(newest_glibc(versions));
            }
        }
        let reached = self
            .files
            .iter()
            .find(|own| own.name == file)
            .map(|own| reached_from(own, self.files));
        attempt.covers = gpu_files(self.package)
            .filter(|name| reached.as_ref().is_some_and(|all| all.contains(name)))
            .map(str::to_owned)
            .collect();
        let loads = attempt.faults.is_empty();
        self.followed.loading.attempts.push(attempt);
        loads
    }

    fn glibc(&self) -> Option<Release> {
        let links = self.process.by_name("libc.so.6")?.links.as_ref()?;
        newest_glibc(links.versions.iter().map(String::as_str))
    }
}

fn newest_glibc<'v>(versions: impl Iterator<Item = &'v str>) -> Option<Release> {
    let release = |version: &str| {
        let mut numbers = version.strip_prefix("GLIBC_")?.split('.');
        Some(Release::new(
            numbers.next()?.parse().ok()?,
            numbers.next()?.parse().ok()?,
        ))
    };
    versions.filter_map(release).max()
}

/// The names of the package's own libraries that have to do with GPUs.
fn gpu_files(package: &Package) -> impl Iterator<Item = &str> {
    let own = package
        .libraries
        .iter()
        .filter(|library| library.linkage == Linkage::Loaded);
    own.map(|library| library.path.as_str())
        .filter(|path| known::vendor(path).is_none())
}

/// The names of the package's files that `root` brings in, and its own.
fn reached_from<'f>(root: &OwnFile<'f>, files: &[OwnFile<'f>]) -> HashSet<&'f str> {
    let mut reached = HashSet::from([root.name]);
    let mut pending = vec![root];
    while let Some(file) = pending.pop() {
        for needed in file.links.iter().flat_map(|links| &links.needed) {
            let is_it = |other: &&OwnFile| {
                known::file_name(other.name).eq_ignore_ascii_case(needed)
                    || other
                        .links
                        .as_ref()
                        .is_some_and(|links| links.soname.as_ref() == Some(needed))
            };
            pending.extend(
                files
                    .iter()
                    .filter(is_it)
                    .filter(|other| reached.insert(other.name)),
            );
        }
    }
    reached
}

/// The files that are opened to get at the package's GPU files: those that no other file of it needs.
fn roots<'f>(package: &Package, files: &'f [OwnFile<'f>]) -> Vec<&'f OwnFile<'f>> {
    let wanted: HashSet<_> = gpu_files(package).collect();
    let reached: Vec<_> = files.iter().map(|file| reached_from(file, files)).collect();
    let mut roots = Vec::new();
    for (file, own) in files.iter().zip(&reached) {
        let is_needed = reached
            .iter()
            .any(|other| other.contains(file.name) && other.len() > own.len());
        if file.links.is_some() && !is_needed && !own.is_disjoint(&wanted) {
            roots.push(file);
        }
    }
    roots
}
