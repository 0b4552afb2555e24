//! What the system says of its processor and memory.
//!
//! The crates that answer this depend on all of Windows' API, which alone would take the source package over its limit.

use ggmlrs_runtime::MemoryBudget;

#[cfg(target_arch = "x86_64")]
pub fn processor_name() -> Option<String> {
    #[allow(unused_unsafe, reason = "it is unsafe in the oldest Rust that builds this")]
    // SAFETY: every x86-64 processor has these leaves.
    let leaves = [2, 3, 4].map(|leaf| unsafe { std::arch::x86_64::__cpuid(0x8000_0000 + leaf) });
    let bytes = leaves.map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes));
    let name = String::from_utf8_lossy(bytes.as_flattened().as_flattened());
    Some(name.trim_matches(['\0', ' ']).to_owned()).filter(|name| !name.is_empty())
}

#[cfg(not(target_arch = "x86_64"))]
pub fn processor_name() -> Option<String> {
    Some(format!("{} CPU", std::env::consts::ARCH))
}

/// The bytes of these lines of Linux's `meminfo`.
fn memory_lines<const N: usize>(names: [&str; N]) -> Option<[u64; N]> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = |name| text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse::<u64>().ok();
    names.into_iter().map(|name| Some(kilobytes(name)? * 1024)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// On Linux, the bytes that could still be touched, with swap and within a container's limit. Those `held` may be
/// untouched yet.
pub fn room(held: u64) -> Option<u64> {
    let [total, free, swap, free_swap] = memory_lines(["MemTotal:", "MemAvailable:", "SwapTotal:", "SwapFree:"])?;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].into_iter();
    let total = limits.filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok()).fold(total, u64::min);
    Some((free + free_swap).min((total + swap).saturating_sub(held)))
}

#[cfg(not(any(windows, target_os = "macos")))]
pub fn memory() -> Option<MemoryBudget> {
    memory_lines(["MemAvailable:", "MemTotal:"]).map(|[free, total]| MemoryBudget { free: free.min(total), total })
}

#[cfg(target_os = "macos")]
pub fn memory() -> Option<MemoryBudget> {
    let number = |name: &std::ffi::CStr| {
        let mut value = 0u64;
        let mut size = size_of::<u64>();
        // SAFETY: it writes at most `size` bytes, and a shorter number is the low part of ours.
        let status =
            unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut size, std::ptr::null_mut(), 0) };
        (status == 0).then_some(value)
    };
    let total = number(c"hw.memsize")?;
    let free_percent = number(c"kern.memorystatus_level")?;
    Some(MemoryBudget { free: total / 100 * free_percent.min(100), total })
}

#[cfg(windows)]
pub fn memory() -> Option<MemoryBudget> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GlobalMemoryStatusEx(status: *mut [u64; 8]) -> i32;
    }
    // The structure starts with its own size, and then has the total and the available bytes.
    let mut status = [64, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: it has that size.
    (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then(|| MemoryBudget { free: status[2], total: status[1] })
}
