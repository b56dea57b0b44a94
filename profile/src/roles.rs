//! Whose code a frame is in: the application's, a library's, a language runtime's own, or the kernel's.

use crate::{
    frame::{Frame, base_name},
    frame_kind::FrameKind,
    index::Map,
    model::Profile,
};

/// What a name in a stack stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// User code that is none of the next two.
    Application,
    /// A shared library, a standard library or an installed package.
    Library,
    /// A language runtime's own machinery.
    Runtime,
    /// A function in the kernel.
    Kernel,
    /// No code: a process, another label, or `[truncated]`.
    Marker,
}

/// How one runtime's frames are told apart. A profile has nothing but names to go by.
struct Runtime {
    kind: FrameKind,
    /// How the names of its binaries begin.
    binaries: &'static [&'static str],
    /// Its own `main`, by which an executable with another name is known.
    launcher: Option<&'static str>,
    /// If it has any, only the functions in them are its own, since its binary holds libraries too.
    namespaces: &'static [&'static str],
    /// Where its garbage collector is entered from the application's threads.
    collector: &'static [&'static str],
    /// Parts of the paths of library code.
    library_paths: &'static [&'static str],
}

const RUNTIMES: [Runtime; 9] = [
    Runtime {
        kind: FrameKind::Python,
        binaries: &["python", "libpython"],
        launcher: Some("Py_BytesMain"),
        namespaces: &[],
        collector: &["collect", "gc_collect_main", "gc_collect_region"],
        library_paths: &[
            "/site-packages/",
            "/dist-packages/",
            "/lib/python",
            "/lib64/python",
            "<frozen ",
        ],
    },
    Runtime {
        kind: FrameKind::Jvm,
        binaries: &["libjvm.so", "libjli.so"],
        launcher: None,
        namespaces: &[],
        collector: &[],
        library_paths: &["java/", "javax/", "jdk/", "sun/"],
    },
    Runtime {
        kind: FrameKind::V8,
        binaries: &["node", "libnode"],
        launcher: Some("node::Start"),
        namespaces: &["v8::", "node::", "cppgc::", "heap::base::", "Builtins_", "v8impl::"],
        collector: &[
            "v8::internal::Heap::CollectGarbage",
            "v8::internal::IncrementalMarking::Step",
        ],
        library_paths: &["/node_modules/", "node:"],
    },
    Runtime {
        kind: FrameKind::Ruby,
        binaries: &["ruby", "libruby", "libruby-"],
        launcher: Some("ruby_run_node"),
        namespaces: &[],
        collector: &["garbage_collect", "gc_start", "gc_continue"],
        library_paths: &["/gems/", "/lib/ruby/", "<internal:"],
    },
    Runtime {
        kind: FrameKind::Php,
        binaries: &["php", "php-fpm", "php-cgi", "libphp", "opcache.so"],
        launcher: Some("php_execute_script"),
        namespaces: &[],
        collector: &["zend_gc_collect_cycles"],
        library_paths: &["/vendor/", "/share/php/"],
    },
    Runtime {
        kind: FrameKind::Dotnet,
        binaries: &["dotnet", "libcoreclr.so", "libhostfxr.so", "libhostpolicy.so"],
        launcher: None,
        namespaces: &[],
        collector: &[],
        library_paths: &["/_/src/"],
    },
    Runtime {
        kind: FrameKind::Perl,
        binaries: &["perl", "libperl"],
        launcher: Some("perl_run"),
        namespaces: &[],
        collector: &[],
        library_paths: &["/lib/perl5/", "/share/perl", "/perl-base/"],
    },
    Runtime {
        kind: FrameKind::Beam,
        binaries: &["beam.smp"],
        launcher: None,
        namespaces: &[],
        collector: &["erts_garbage_collect_nobump", "erts_gc_after_bif_call_lhf"],
        library_paths: &["/deps/"],
    },
    Runtime {
        kind: FrameKind::Lua,
        binaries: &["luajit", "luajit-", "libluajit-"],
        launcher: None,
        namespaces: &[],
        collector: &["lj_gc_step"],
        library_paths: &["/share/lua/", "/lualib/"],
    },
];

const STANDARD_LIBRARIES: [&str; 4] = ["std::", "core::", "alloc::", "__gnu_cxx::"];
const C_LIBRARIES: [&str; 5] = ["libc.so", "libc-", "libc.musl", "ld-linux", "ld-musl"];
/// How the C library's functions for memory and strings begin, without their underscores.
const HELPERS: [&str; 13] = [
    "mem",
    "wmem",
    "str",
    "wcs",
    "bcmp",
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "int_",
    "tls_get_addr",
    "*ABS*",
];

fn without_parameters(function: &str) -> &str {
    function.split(['(', '.']).next().unwrap_or(function)
}

impl Runtime {
    fn is_named(&self, file_name: &str) -> bool {
        // Not `node_exporter`, nor `python_helper.so`.
        let is_version =
            |rest: &str| !rest.starts_with(['_', '-']) && !rest.starts_with(char::is_alphabetic);
        self.binaries.iter().any(|start| {
            file_name.strip_prefix(start).is_some_and(|rest| rest == "js" || is_version(rest))
        })
    }

    fn is_launcher(&self, function: &str) -> bool {
        self.launcher
            .is_some_and(|it| function.starts_with(it) && without_parameters(function) == it)
    }

    fn has_namespace_of(&self, function: &str) -> bool {
        // A template's name begins with its return type.
        let name = function.split(['(', '<']).next().unwrap_or(function);
        self.namespaces.iter().any(|namespace| name.contains(namespace))
    }
}

/// Tells the roles of one profile's frames.
pub struct Roles<'a> {
    /// By path.
    runtime_binaries: Map<&'a str, &'static Runtime>,
}

impl<'a> Roles<'a> {
    /// It looks for the runtimes' binaries.
    pub fn of(profile: &'a Profile) -> Self {
        let locations = &profile.tables.locations;
        let by_name = locations.mappings.iter().filter_map(|mapping| {
            let path = locations.strings.get(mapping.path);
            Some((path, RUNTIMES.iter().find(|it| it.is_named(base_name(path)))?))
        });
        let by_launcher = locations.ids().filter_map(|id| {
            let function = locations.strings.get(locations.stored_frames(id).last()?.source.name);
            let runtime = RUNTIMES.iter().find(|it| it.is_launcher(function))?;
            Some((locations.mapping(locations.position(id).mapping?).path, runtime))
        });
        let runtime_binaries = by_launcher.chain(by_name).collect();
        Self { runtime_binaries }
    }

    /// The runtime to whose machinery a function belongs. What is inlined into it does so too.
    pub(crate) fn machinery(&self, outermost: &Frame<'_>) -> Option<FrameKind> {
        let Frame { kind, function, file, mapping, is_named, .. } = *outermost;
        if kind == FrameKind::Jvm
            && file.is_empty()
            && !function.contains(['.', '['])
            && !function.starts_with("new ")
        {
            // One of HotSpot's stubs.
            return Some(kind);
        }
        let binary = self.runtime_binaries.get(mapping.filter(|_| kind == FrameKind::Native)?.path);
        let is_own =
            |it: &&&Runtime| it.namespaces.is_empty() || !is_named || it.has_namespace_of(function);
        binary.filter(is_own).map(|runtime| runtime.kind)
    }

    /// `outermost` is the function that `frame` is inlined into, or else itself.
    pub fn role(&self, frame: &Frame<'_>, outermost: &Frame<'_>) -> Role {
        let is_library_path = |it: &Runtime| {
            let is_in = |part: &&str| {
                if part.starts_with('/') {
                    frame.file.contains(part)
                } else {
                    frame.file.starts_with(part)
                }
            };
            it.kind == frame.kind && it.library_paths.iter().any(is_in)
        };
        let is_in_library = frame.mapping.is_some_and(|it| {
            let name = it.file_name();
            name.contains(".so")
                || name.contains(".dylib")
                || name == "[vdso]"
                || self.runtime_binaries.contains_key(it.path)
        });
        let is_go_runtime =
            frame.kind == FrameKind::Native && frame.function.starts_with("runtime.");
        match frame.kind {
            FrameKind::Kernel => Role::Kernel,
            _ if !frame.is_code() => Role::Marker,
            _ if is_go_runtime || self.machinery(outermost).is_some() => Role::Runtime,
            _ if is_in_library
                || RUNTIMES.iter().any(is_library_path)
                || STANDARD_LIBRARIES.iter().any(|it| frame.function.starts_with(it)) =>
            {
                Role::Library
            }
            _ => Role::Application,
        }
    }
}

impl Frame<'_> {
    /// Whether this frame of a runtime's machinery is the entry of its garbage collector.
    pub(crate) fn enters_collector(&self, kind: FrameKind) -> bool {
        let name = without_parameters(self.function);
        RUNTIMES.iter().any(|it| it.kind == kind && it.collector.contains(&name))
    }

    pub(crate) fn is_in_c_library(&self) -> bool {
        self.mapping
            .is_some_and(|it| C_LIBRARIES.iter().any(|start| it.file_name().starts_with(start)))
    }

    /// For a frame in the C library. The variants that it has for each CPU are not exported, and so
    /// often have no names.
    pub(crate) fn is_helper(&self) -> bool {
        let name =
            ["GI_", "libc_"].iter().fold(self.function.trim_start_matches('_'), |name, prefix| {
                name.strip_prefix(prefix).unwrap_or(name).trim_start_matches('_')
            });
        !self.is_named || HELPERS.iter().any(|start| name.starts_with(start))
    }
}
