//! Single-steps arm64 programs in qemu, through its stub for gdb.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use object::Object;
use profd_unwind::{Machine, Register};

use super::{build, process::Process, witness::Witness};

const SVC: u32 = 0xd400_0001;

struct Emulator {
    child: Child,
    stub: BufReader<UnixStream>,
}

impl Emulator {
    /// Holds `program` at its first instruction.
    fn start(program: &Path) -> Self {
        let socket = program.with_extension("socket");
        let mut qemu = Command::new("qemu-aarch64");
        qemu.args(["-cpu", "max,pauth-impdef=on", "-L", "/usr/aarch64-linux-gnu", "-g"]);
        let mut child =
            qemu.arg(&socket).arg(program).env_remove("LD_LIBRARY_PATH").spawn().unwrap();
        loop {
            if let Ok(stub) = UnixStream::connect(&socket) {
                return Self { child, stub: BufReader::new(stub) };
            }
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn ask(&mut self, request: &str) -> String {
        let packet = format!("${request}#{:02x}", request.bytes().fold(0, u8::wrapping_add));
        self.stub.get_mut().write_all(packet.as_bytes()).unwrap();
        let mut answer = Vec::new();
        self.stub.skip_until(b'$').unwrap();
        self.stub.read_until(b'#', &mut answer).unwrap();
        self.stub.read_exact(&mut [0; 2]).unwrap();
        // After its last answer it may already be gone.
        self.stub.get_mut().write_all(b"+").ok();
        String::from_utf8(answer).unwrap()
    }

    /// x0 to x30, sp and pc.
    fn registers(&mut self) -> [u64; 33] {
        let hex = self.ask("g");
        std::array::from_fn(|n| u64::from_str_radix(&hex[n * 16..][..16], 16).unwrap().swap_bytes())
    }

    fn run_to(&mut self, address: u64) {
        assert_eq!(self.ask(&format!("Z0,{address:x},4")), "OK#");
        assert!(self.ask("c").starts_with("T05"));
        assert_eq!(self.ask(&format!("z0,{address:x},4")), "OK#");
    }

    /// False once the program has succeeded.
    fn step(&mut self) -> bool {
        let answer = self.ask("s");
        assert!(answer.starts_with("T05") || answer.starts_with("W00"), "{answer}");
        answer.starts_with('T')
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn check(compiler: &str, least_whole: f64) {
    let directory = tempfile::tempdir().unwrap();
    let program = build(directory.path(), compiler);
    let mut emulator = Emulator::start(&program);
    // Where the entry point's address is known, the dynamic linker's many steps are skipped.
    if compiler.contains("-no-pie") {
        emulator.run_to(object::File::parse(&*std::fs::read(program).unwrap()).unwrap().entry());
    }
    let mut process = Process::running(emulator.child.id().cast_signed(), Machine::Arm64);
    let (mut witness, mut has_jumped) = (Witness::default(), true);
    loop {
        let all @ [.., sp, pc] = emulator.registers();
        if has_jumped {
            witness.arrive(sp);
        }
        let has_returned = witness.calls.pop_if(|call| *call == (sp, pc)).is_some();
        if has_jumped && !has_returned && witness.calls.last().is_some_and(|call| call.0 < sp) {
            witness.calls.retain(|call| sp < call.0);
        }
        let number = |bits: usize| Register::from_bits(bits.try_into().unwrap()).arm64_number();
        witness.judge(&mut process, pc, std::array::from_fn(|it| all[usize::from(number(it))]));

        let mut code = [[0; 4]; 2];
        process.read(pc, code.as_flattened_mut()).unwrap();
        let [code, next] = code.map(u32::from_le_bytes);
        // `bl` and `blr`
        if code >> 26 == 0x25 || code >> 10 == 0x35_8fc0 {
            witness.calls.push((sp, pc + 4));
        }
        // `br` and `ret`
        has_jumped = code & 0xffbf_0000 == 0xd61f_0000;
        // A step makes an exclusive store fail, so the branch after it would try again for ever.
        if code & 0x3fe0_0000 == 0x0800_0000 {
            let is_cbz = next >> 24 == 0x34;
            let on_success = if is_cbz { next.cast_signed() << 8 >> 13 << 2 } else { 4 };
            emulator.run_to((pc + 4).wrapping_add_signed(on_success.into()));
        } else if code == SVC && next >> 26 == 0x25 {
            // A step over a system call would take the call after it too.
            emulator.run_to(pc + 4);
        } else if !emulator.step() {
            break;
        }
    }
    witness.assert_right(compiler, least_whole);
}

macro_rules! every_instruction {
    ($($name:ident: $compiler:literal, $least_whole:literal;)*) => {$(
        #[test]
        fn $name() {
            check($compiler, $least_whole);
        }
    )*};
}

every_instruction! {
    from_the_dynamic_linker_on: "arm64-gcc -O2 -fomit-frame-pointer tour.c", 1.0;
    unoptimized: "arm64-gcc -O0 -static tour.c", 1.0;
    signed_return_addresses: "arm64-gcc -O2 -static -mbranch-protection=pac-ret+leaf+bti tour.c", 1.0;
    stack_probes: "arm64-gcc -O2 -static -fstack-clash-protection tour.c", 1.0;
    clang: "clang-19 --target=aarch64-linux-gnu -fuse-ld=lld -O2 -static -mbranch-protection=pac-ret+b-key tour.c", 0.999;
    gcc_without_tables: "arm64-gcc -O2 -s -static -fno-unwind-tables -fno-asynchronous-unwind-tables tour.c", 1.0;
    clang_without_tables: "clang-19 --target=aarch64-linux-gnu -fuse-ld=lld -O2 -s -static -fomit-frame-pointer -fno-unwind-tables -fno-asynchronous-unwind-tables tour.c", 0.98;
    musl: "arm64-musl-gcc -O2 -s tour.c", 0.998;
    fibers: "arm64-gcc -O2 -s -no-pie fibers.c -l:libboost_context.a", 0.95;
    non_local_jumps: "arm64-gcc -O2 -no-pie -fexceptions jumps.c", 0.9;
}
