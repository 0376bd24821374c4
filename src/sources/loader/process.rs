//! The libraries that one Python process has loaded, and what one `dlopen` does to them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use kernelfit_fatbin::links::Links;

use super::search::{Route, Search, expand};
use super::surroundings::tidy;
use crate::model::known;
use crate::model::loading::{Lack, LoadFault, Whereabouts};
use crate::sources::file_tree::Unlinked;

/// Far more than the largest real process has.
const MAX_OBJECTS: usize = 4096;
const MAX_FOLDERS: usize = 512;
const MAX_FAULTS: usize = 32;

/// A loaded file.
pub(super) struct Object {
    /// As it was found, which is what `$ORIGIN` stands for.
    pub path: PathBuf,
    /// `None` for one that is only taken to be there, or whose tables are not known.
    pub links: Option<Arc<Links>>,
    /// The folders of its own RPATH, then those of the files that brought it in.
    pub rpath: Vec<PathBuf>,
    pub route: Route,
}

impl Object {
    pub fn new(
        path: PathBuf,
        links: Option<Arc<Links>>,
        parent: Option<&Object>,
        route: Route,
    ) -> Self {
        let own = links
            .iter()
            .filter(|links| links.runpath.is_none())
            .flat_map(|links| &links.rpath);
        let mut rpath: Vec<_> = own.filter_map(|folder| expand(folder, &path)).collect();
        rpath.extend(parent.into_iter().flat_map(|parent| parent.rpath.clone()));
        rpath.truncate(MAX_FOLDERS);
        Self {
            path,
            links,
            rpath,
            route,
        }
    }

    pub fn is_windows(&self) -> bool {
        self.links.as_ref().is_some_and(|links| links.is_windows)
    }

    pub fn needed(&self) -> &[String] {
        self.links.as_ref().map_or(&[], |links| &links.needed)
    }
}

/// What one `dlopen` came to.
#[derive(Default)]
pub(super) struct Opened {
    pub faults: Vec<LoadFault>,
    /// The files that it brought in, or would have.
    pub objects: Vec<Rc<Object>>,
}

#[derive(Clone, Default)]
pub(super) struct Process {
    pub objects: Vec<Rc<Object>>,
    /// Places in `objects`, by each name that they answer to.
    by_name: HashMap<String, usize>,
    by_real_path: HashMap<PathBuf, usize>,
    /// The interpreter, whose RPATH every import inherits.
    program: Option<Rc<Object>>,
}

impl Process {
    /// Python as it starts.
    pub fn start(search: &Search) -> Self {
        let surroundings = search.surroundings;
        let mut process = Self::default();
        let Some(real) = surroundings
            .interpreter
            .as_ref()
            .and_then(|path| surroundings.real(path))
        else {
            return process;
        };
        if surroundings.links(&real).is_ok() {
            process.open_file(search, &real);
            process.program = process.objects.first().cloned();
        }
        for preloaded in surroundings.tree.folders_in("LD_PRELOAD") {
            process.open_file(search, &preloaded);
        }
        process
    }

    pub fn by_name(&self, name: &str) -> Option<&Rc<Object>> {
        Some(&self.objects[*self.by_name.get(&key(name))?])
    }

    pub fn at(&self, real: &Path) -> Option<&Rc<Object>> {
        Some(&self.objects[*self.by_real_path.get(real)?])
    }

    /// Opens the file at `path`. As in glibc, nothing of a failed attempt stays loaded.
    pub fn open_file(&mut self, search: &Search, path: &Path) -> Opened {
        let first = self.objects.len();
        let wanted_by = search.surroundings.found(path);
        let program = self.program.clone();
        let lack = match self.load(search, path, program.as_deref(), Route::Plain, None) {
            Ok(Some(_)) => return self.finish(search, first),
            Ok(None) if search.surroundings.tree.is_file(path) => return Opened::default(),
            Ok(None) => Lack::Library {
                name: known::file_name(&wanted_by.path).to_owned(),
                searched: Vec::new(),
                whereabouts: Whereabouts::Gone(wanted_by.clone()),
                is_opened: true,
            },
            Err(lack) => *lack,
        };
        Opened {
            faults: vec![LoadFault { wanted_by, lack }],
            objects: Vec::new(),
        }
    }

    /// Opens a library by its name, as the code in `opener` would.
    pub fn open_name(&mut self, search: &Search, name: &str, opener: &Object) -> Opened {
        let first = self.objects.len();
        match self.find(search, name, opener, true) {
            Ok(()) => self.finish(search, first),
            Err(lack) => {
                let fault = LoadFault {
                    wanted_by: search.surroundings.found(&opener.path),
                    lack: *lack,
                };
                Opened {
                    faults: vec![fault],
                    objects: Vec::new(),
                }
            }
        }
    }

    /// Loads what the objects from `first` on need, breadth first, and then binds their symbols.
    fn finish(&mut self, search: &Search, first: usize) -> Opened {
        let mut faults = Vec::new();
        let mut failed = Vec::new();
        let mut next = first;
        while let Some(object) = self
            .objects
            .get(next)
            .cloned()
            .filter(|_| next < MAX_OBJECTS)
        {
            next += 1;
            for name in object.needed() {
                if !failed.contains(name)
                    && faults.len() < MAX_FAULTS
                    && let Err(lack) = self.find(search, name, &object, false)
                {
                    failed.push(name.clone());
                    faults.push(LoadFault {
                        wanted_by: search.surroundings.found(&object.path),
                        lack: *lack,
                    });
                }
            }
        }
        if faults.is_empty() {
            faults.extend(super::symbols::first_fault(self, search, first));
        }
        let objects = self.objects[first..].to_vec();
        if !faults.is_empty() {
            self.objects.truncate(first);
            self.by_name.retain(|_, place| *place < first);
            self.by_real_path.retain(|_, place| *place < first);
        }
        Opened { faults, objects }
    }

    fn find(
        &mut self,
        search: &Search,
        name: &str,
        wanting: &Object,
        is_opened: bool,
    ) -> Result<(), Box<Lack>> {
        if self.by_name.contains_key(&key(name)) {
            return Ok(());
        }
        if !known::is_driver_library(name) {
            let is_found =
                self.first_of(search, search.candidates(name, wanting), name, wanting)?
                    || self.first_of(search, search.fallbacks(name, wanting), name, wanting)?;
            if is_found {
                return Ok(());
            }
            let sees_the_system = self.sees_the_system(search, wanting);
            if sees_the_system && !wanting.is_windows() || !known::is_system_library(name) {
                let mut whereabouts = search.surroundings.whereabouts(name);
                let is_well_known =
                    known::vendor(name).is_some() || known::host_with_library(name).is_some();
                if whereabouts == Whereabouts::Nowhere && !sees_the_system && !is_well_known {
                    whereabouts = Whereabouts::OutOfView;
                }
                let searched = searched(search, wanting);
                return Err(Box::new(Lack::Library {
                    name: name.to_owned(),
                    searched,
                    whereabouts,
                    is_opened,
                }));
            }
        }
        self.by_name.insert(key(name), self.objects.len());
        self.objects
            .push(Rc::new(Object::new(name.into(), None, None, Route::Plain)));
        Ok(())
    }

    /// Loads the first of `paths` that holds a library for this machine. Returns whether there was one.
    fn first_of(
        &mut self,
        search: &Search,
        paths: Vec<(PathBuf, Route)>,
        name: &str,
        wanting: &Object,
    ) -> Result<bool, Box<Lack>> {
        for (path, route) in paths {
            if let Some(place) = self.load(
                search,
                &path,
                Some(wanting),
                route,
                wanting.links.as_deref(),
            )? {
                self.by_name.insert(key(name), place);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the file's place. `None` if it is not there, or is for another machine than `like`.
    fn load(
        &mut self,
        search: &Search,
        path: &Path,
        parent: Option<&Object>,
        route: Route,
        like: Option<&Links>,
    ) -> Result<Option<usize>, Box<Lack>> {
        let surroundings = search.surroundings;
        if !surroundings.tree.is_file(path) {
            return Ok(None);
        }
        let Some(real) = surroundings.real(path) else {
            return Ok(None);
        };
        if let Some(&place) = self.by_real_path.get(&real) {
            return Ok(Some(place));
        }
        let links = match surroundings.links(&real) {
            Ok(links) if like.is_some_and(|like| like.machine != links.machine) => return Ok(None),
            Ok(links) => Some(links),
            Err(Unlinked::Foreign) => return Ok(None),
            Err(Unlinked::Unread) => None,
            Err(Unlinked::Damaged(cause)) => {
                return Err(Box::new(Lack::Damaged {
                    file: surroundings.found(path),
                    cause,
                }));
            }
        };
        let place = self.objects.len();
        // Windows knows a loaded library by its file's name.
        let own_name = match &links {
            Some(links) if links.is_windows => Some(crate::files::name_of(path).into_owned()),
            Some(links) => links.soname.clone(),
            None => None,
        };
        if let Some(name) = own_name {
            self.by_name.entry(key(&name)).or_insert(place);
        }
        self.by_real_path.insert(real, place);
        self.objects
            .push(Rc::new(Object::new(path.to_owned(), links, parent, route)));
        Ok(Some(place))
    }

    /// Whether the system that `wanting` is for can be searched. A copied folder has none around it.
    fn sees_the_system(&self, search: &Search, wanting: &Object) -> bool {
        let (surroundings, Some(like)) = (search.surroundings, &wanting.links) else {
            return false;
        };
        if like.is_windows {
            return surroundings.tree.variable("SystemRoot").is_some();
        }
        let mut copies = surroundings
            .in_system("libc.so.6")
            .into_iter()
            .filter_map(|path| surroundings.real(&path));
        copies.any(|real| {
            surroundings
                .links(&real)
                .is_ok_and(|links| links.machine == like.machine)
        })
    }
}

/// Windows ignores the case of a library's name.
fn key(name: &str) -> String {
    if name.contains(".so") {
        name.to_owned()
    } else {
        name.to_ascii_lowercase()
    }
}

fn searched(search: &Search, wanting: &Object) -> Vec<String> {
    let mut folders = Vec::new();
    for (folder, _) in search.folders(wanting) {
        let shown = tidy(&folder).display().to_string();
        if search.surroundings.tree.is_dir(&folder) && !folders.contains(&shown) {
            folders.push(shown);
        }
    }
    folders
}
