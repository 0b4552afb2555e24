//! Finding the Vulkan loader.

use std::path::PathBuf;

use ash::vk;
use libloading::Library;

use crate::instance::Instance;

/// One place where the loader was sought.
pub struct Attempt {
    pub path: PathBuf,
    /// What happened there, in words.
    pub outcome: String,
}

/// The instance, or why there is none, and the attempts that led there.
pub struct Search {
    pub instance: Result<&'static Instance, String>,
    pub attempts: Vec<Attempt>,
}

/// A bare name is sought where the system keeps its libraries.
fn places() -> Vec<PathBuf> {
    if cfg!(windows) {
        return vec!["vulkan-1.dll".into()];
    }
    if !cfg!(target_os = "macos") {
        return vec!["libvulkan.so.1".into()];
    }
    // R replaces the system's fallback path, so the folders of the SDK, Homebrew and MacPorts must be named. Homebrew's
    // MoltenVK comes without a loader, and can stand in for one.
    let sdk = std::env::var_os("VULKAN_SDK").map(|folder| PathBuf::from(folder).join("lib"));
    let usual = ["", "/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"].map(PathBuf::from);
    let folders: Vec<PathBuf> = sdk.into_iter().chain(usual).collect();
    let names = ["libvulkan.1.dylib", "libMoltenVK.dylib"];
    names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect()
}

/// Takes the first loader that finds a driver.
pub fn search() -> Search {
    search_in(places())
}

fn search_in(places: Vec<PathBuf>) -> Search {
    let missing = format!("no Vulkan loader was found ({})", places[0].file_name().unwrap_or_default().display());
    let mut search = Search { instance: Err(missing), attempts: Vec::new() };
    for path in places {
        let outcome = match load(&path) {
            Err(cause) => format!("not loaded: {}", std::error::Error::source(&cause).unwrap_or(&cause)),
            Ok(entry) => {
                let version = version_of(&entry);
                search.instance = Instance::open(entry);
                let failure = search.instance.as_ref().err().map(|reason| format!(", but {reason}"));
                format!("loaded, with Vulkan {version}{}", failure.unwrap_or_default())
            }
        };
        search.attempts.push(Attempt { path, outcome });
        if search.instance.is_ok() {
            break;
        }
    }
    search
}

fn load(path: &PathBuf) -> Result<ash::Entry, libloading::Error> {
    // SAFETY: this is the system's loader, whose entry point has this type. It is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path)?));
        let get_instance_proc_addr = *library.get::<vk::PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr")?;
        Ok(ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }))
    }
}

fn version_of(entry: &ash::Entry) -> String {
    // SAFETY: the loader is loaded.
    version_text(unsafe { entry.try_enumerate_instance_version() }.ok().flatten().unwrap_or(vk::API_VERSION_1_0))
}

pub fn version_text(version: u32) -> String {
    let numbers = [vk::api_version_major, vk::api_version_minor, vk::api_version_patch];
    numbers.map(|number| number(version).to_string()).join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_a_gpu_goes_on_until_a_loader_works() {
        let nowhere = || vec![PathBuf::from("no/such/loader")];
        let failed = search_in(nowhere());
        assert_eq!(failed.instance.err().as_deref(), Some("no Vulkan loader was found (loader)"));

        let found = search_in([nowhere(), places(), nowhere()].concat());
        assert!(found.instance.is_ok() && found.attempts[0].outcome.starts_with("not loaded"));
        assert!(found.attempts.last().unwrap().outcome.starts_with("loaded, with Vulkan 1."));
    }
}
