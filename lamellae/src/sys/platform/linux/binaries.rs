//! Tells one build of the running program from another.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{io, ptr, slice};

use libc::{Elf64_Phdr, PT_LOAD, PT_NOTE, dl_phdr_info};

const NT_GNU_BUILD_ID: u32 = 3;
const READ_BYTES: usize = 1 << 16;

/// A file that the loader has mapped.
struct Binary {
    path: PathBuf,
    build_id: Option<Vec<u8>>,
    /// The parts of the file that are mapped, which leave out its debugging information.
    segments: Vec<Range<u64>>,
}

/// Hashes the program and, if this code is in a shared library, that library. The program is left out if it
/// is only an interpreter in which the library `is_embedded`.
///
/// # Errors
/// One of those files has no build id, and cannot be read.
pub fn hash_binaries(hasher: &mut DefaultHasher, is_embedded: bool) -> Result<(), String> {
    let binaries = own_binaries();
    for binary in &binaries[if is_embedded { binaries.len() - 1 } else { 0 }..] {
        binary.hash(hasher).map_err(|cause| {
            let path = binary.path.display();
            format!("{path} has no build id, and cannot be read ({cause}); link it with `-C link-arg=-Wl,--build-id`")
        })?;
    }
    Ok(())
}

impl Binary {
    fn hash(&self, hasher: &mut DefaultHasher) -> io::Result<()> {
        if let Some(id) = &self.build_id {
            // Some build systems give every file the same id, so hash the length too.
            let len = fs::metadata(&self.path).map(|file| file.len()).ok();
            (id, len).hash(hasher);
            return Ok(());
        }
        // Hash the file, since the loader and debuggers change the image in memory.
        let (file, mut buffer) = (File::open(&self.path)?, vec![0; READ_BYTES]);
        for segment in &self.segments {
            for at in segment.clone().step_by(READ_BYTES) {
                let piece = &mut buffer[..READ_BYTES.min((segment.end - at) as usize)];
                // Read at an offset: under Valgrind, all threads that open the program share one
                // position.
                file.read_exact_at(piece, at)?;
                hasher.write(piece);
            }
        }
        Ok(())
    }
}

fn own_binaries() -> Vec<Binary> {
    let mut binaries = Vec::<Binary>::new();
    // SAFETY: `visit` gets the vector that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut binaries).cast()) };
    binaries
}

/// Records the first loaded object, which is the program, and the object that contains this code.
///
/// # Safety
/// Must be called by `dl_iterate_phdr`, with the address of a `Vec<Binary>`.
unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, binaries: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for the vector, and the loader describes an object that it keeps
    // mapped during the call.
    let (binaries, base, name, headers) = unsafe {
        let info = &*info;
        let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let name = CStr::from_ptr(info.dlpi_name);
        (&mut *binaries.cast::<Vec<Binary>>(), info.dlpi_addr, name, headers)
    };
    let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
    let is_mapped = |offset: u64| {
        of_type(PT_LOAD).any(|load| (load.p_vaddr..load.p_vaddr + load.p_filesz).contains(&offset))
    };
    let path = if binaries.is_empty() {
        // Unlike the program's path, this link still works after the file has been replaced.
        PathBuf::from("/proc/self/exe")
    } else if is_mapped((visit as *const () as u64).wrapping_sub(base)) {
        OsStr::from_bytes(name.to_bytes()).into()
    } else {
        return 0;
    };
    let build_id = of_type(PT_NOTE).filter(|notes| is_mapped(notes.p_vaddr)).find_map(|notes| {
        let start = ptr::with_exposed_provenance(base.wrapping_add(notes.p_vaddr) as usize);
        // SAFETY: the notes lie in a mapped segment, and nothing writes to them.
        let bytes = unsafe { slice::from_raw_parts(start, notes.p_filesz as usize) };
        find_build_id(bytes, notes.p_align.max(4) as usize).map(Vec::from)
    });
    let in_file = |load: &Elf64_Phdr| load.p_offset..load.p_offset + load.p_filesz;
    binaries.push(Binary { path, build_id, segments: of_type(PT_LOAD).map(in_file).collect() });
    0
}

/// An ELF note has a name length, a value length and a type, then the name and the value, each
/// padded.
fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    const HEADER: usize = size_of::<[u32; 3]>();
    loop {
        let [name_len, value_len, kind]: [u32; 3] =
            bytemuck::pod_read_unaligned(notes.get(..HEADER)?);
        let name = HEADER..HEADER + name_len as usize;
        let start = name.end.next_multiple_of(alignment);
        let value = start..start + value_len as usize;
        if kind == NT_GNU_BUILD_ID && notes.get(name)? == b"GNU\0" {
            return notes.get(value);
        }
        notes = notes.get(value.end.next_multiple_of(alignment)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(kind: u32, name: &[u8], value: &[u8]) -> Vec<u8> {
        let header = [name.len() as u32, value.len() as u32, kind];
        let mut note = Vec::new();
        for part in [bytemuck::bytes_of(&header), name, value] {
            note.extend(part);
            note.resize(note.len().next_multiple_of(4), 0);
        }
        note
    }

    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let others = [note(1, b"GNU\0", b"abi"), note(3, b"stapsdt\0", b"probe")].concat();
        assert_eq!(find_build_id(&others, 4), None);
        let all = [others, note(3, b"GNU\0", b"the id")].concat();
        assert_eq!(find_build_id(&all, 4), Some(&b"the id"[..]));
        assert_eq!(find_build_id(&all[..all.len() - 4], 4), None);
    }
}
