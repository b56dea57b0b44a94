//! The processes of a `perf.data` file, and the frames of their samples.

use anyhow::Result;
use foldhash::HashMap;
use linux_perf_data::{
    DsoKey, PerfFile,
    linux_perf_event_reader::{
        CpuMode, EventRecord, Mmap2FileId, Mmap2Record, MmapRecord, RawData, SampleRecord,
        constants,
    },
};
use profd_profile::{LocationId, SeriesId};
use profd_unwind::Machine;

use super::{kernel::Kernel, unwind::Copied};
use crate::{
    binary_files::{BinaryFiles, Evidence},
    input::importer::{AddressSpace, Importer, MappedFile},
};

const PROT_EXEC: u32 = 4;

fn text(data: RawData<'_>) -> String {
    String::from_utf8_lossy(&data.as_slice()).into_owned()
}

/// The processes, as of the record that is being read.
pub(super) struct Recording<'a> {
    pub(super) importer: Importer<'a>,
    pub(super) kernel: Kernel<'a>,
    machine: Option<Machine>,
    /// By path.
    build_ids: HashMap<String, String>,
    spaces: HashMap<i32, AddressSpace>,
    /// By thread.
    names: HashMap<i32, String>,
}

impl<'a> Recording<'a> {
    pub(super) fn new(perf_file: &PerfFile, binaries: &'a BinaryFiles) -> Result<Self> {
        let builds = perf_file.build_ids()?;
        Ok(Self {
            importer: Importer::new(binaries),
            kernel: Kernel::new(
                binaries.cache(),
                builds.get(&DsoKey::Kernel).map(|it| hex::encode(&it.build_id)),
            ),
            machine: match perf_file.arch().ok().flatten() {
                Some("x86_64") => Some(Machine::X86_64),
                Some("aarch64" | "arm64") => Some(Machine::Arm64),
                _ => None,
            },
            build_ids: builds
                .values()
                .map(|it| (String::from_utf8_lossy(&it.path).into(), hex::encode(&it.build_id)))
                .collect(),
            spaces: HashMap::default(),
            names: HashMap::from_iter([(0, "swapper".to_owned())]),
        })
    }

    /// Takes in what a record says of processes and their mappings.
    pub(super) fn follow(&mut self, record: EventRecord<'_>) {
        match record {
            EventRecord::Mmap(MmapRecord {
                cpu_mode: CpuMode::Kernel, path, page_offset, ..
            })
            | EventRecord::Mmap2(Mmap2Record {
                cpu_mode: CpuMode::Kernel,
                path,
                page_offset,
                ..
            }) => {
                self.kernel.map(&text(path), page_offset);
            }
            EventRecord::Mmap(MmapRecord {
                pid,
                address,
                length,
                page_offset,
                path,
                is_executable: true,
                ..
            }) => {
                let evidence = Evidence::Mapping { inode: 0, offset: page_offset, length };
                self.map(pid, [address, length, page_offset], text(path), evidence);
            }
            EventRecord::Mmap2(it) if it.protection & PROT_EXEC != 0 => {
                let evidence = match it.file_id {
                    Mmap2FileId::BuildId(id) => Evidence::BuildId(hex::encode(&id)),
                    Mmap2FileId::InodeAndVersion(id) => Evidence::Mapping {
                        inode: id.inode,
                        offset: it.page_offset,
                        length: it.length,
                    },
                };
                self.map(it.pid, [it.address, it.length, it.page_offset], text(it.path), evidence);
            }
            EventRecord::Comm(it) => {
                self.names.insert(it.tid, text(it.name));
                if it.is_execve {
                    self.spaces.remove(&it.pid);
                }
            }
            EventRecord::Fork(it) => self.fork([it.ppid, it.ptid], [it.pid, it.tid]),
            _ => {}
        }
    }

    fn map(
        &mut self,
        pid: i32,
        [start, length, offset]: [u64; 3],
        path: String,
        evidence: Evidence,
    ) {
        let evidence = match (evidence, self.build_ids.get(&path)) {
            (Evidence::Mapping { .. }, Some(id)) => Evidence::BuildId(id.clone()),
            (evidence, _) => evidence,
        };
        let is_anonymous = ["//anon", "[anon", "[heap", "[stack", "/dev/zero", "/memfd:"]
            .iter()
            .any(|it| path.starts_with(it));
        let file = (!is_anonymous).then_some(MappedFile { path, evidence });
        self.importer.map(
            self.spaces.entry(pid).or_default(),
            start..start.saturating_add(length),
            offset,
            file,
        );
    }

    /// Each is a process and a thread.
    fn fork(&mut self, parent: [i32; 2], child: [i32; 2]) {
        self.names.extend(self.names.get(&parent[1]).cloned().map(|name| (child[1], name)));
        if parent[0] != child[0] {
            self.spaces.insert(child[0], self.spaces.get(&parent[0]).cloned().unwrap_or_default());
        }
    }

    pub(super) fn series(&mut self, sample: &SampleRecord<'_>) -> SeriesId {
        let name = |id: Option<i32>| self.names.get(&id?).map(String::as_str);
        let [pid, tid] =
            [sample.pid, sample.tid].map(|id| id.map(|it| it.to_string()).unwrap_or_default());
        let thread = name(sample.tid).unwrap_or_default();
        let labels = [
            ("comm", name(sample.pid).unwrap_or(thread)),
            ("thread", thread),
            ("pid", &pid),
            ("tid", &tid),
        ];
        self.importer.builder.labels(&labels)
    }

    /// Leaf first.
    pub(super) fn frames(&mut self, sample: &SampleRecord<'_>) -> Vec<LocationId> {
        let space = sample.pid.and_then(|pid| self.spaces.get(&pid)).cloned().unwrap_or_default();
        let mut chain: Vec<_> =
            sample.callchain.iter().flat_map(|chain| (0..).map_while(|it| chain.get(it))).collect();
        let copied = self.machine.and_then(|machine| Copied::of(sample, machine));
        let mut is_kernel = sample.cpu_mode == CpuMode::Kernel;
        if chain.iter().all(|&it| it >= constants::PERF_CONTEXT_MAX)
            && (is_kernel || copied.is_none())
        {
            chain = Vec::from_iter(sample.ip);
        }
        let (mut frames, mut is_first) = (Vec::new(), true);
        for entry in chain {
            if entry >= constants::PERF_CONTEXT_MAX {
                (is_kernel, is_first) = (entry != constants::PERF_CONTEXT_USER, true);
                continue;
            }
            // The others are return addresses.
            let address = entry.wrapping_sub(u64::from(!std::mem::take(&mut is_first)));
            if is_kernel {
                frames.push(self.kernel.location(&mut self.importer.builder, address));
            } else if copied.is_none() {
                frames.push(self.importer.location(&space, address));
            }
        }
        if let Some(copied) = copied {
            copied.unwind(&mut self.importer, &space, &mut frames);
        }
        frames
    }
}
