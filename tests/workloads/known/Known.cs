// Known MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

class Cart<T>
{
    [MethodImpl(NoInlining)] public long Größe() => Known.Spin() + 1; // method
    [MethodImpl(NoInlining)] public static long Outer() => new Cart<T>().Größe() + 1; // outer
}

static unsafe class Known
{
    [MethodImpl(NoInlining)] public static long Spin() { long sum = 0; for (int i = 0; i < 200000; i++) sum = (sum + i) % 7; return sum; } // spin

    [MethodImpl(NoInlining)] static long Plain() => Cart<string>.Outer() + 1; // plain
    [MethodImpl(NoInlining)] static long Recurse(int depth) => 1 ^ (depth > 0 ? Recurse(depth - 1) : Plain()); // recurse
    [MethodImpl(NoInlining)] static long Deep() => Recurse(300) + 1; // deep

    [DllImport("libc.so.6")] static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);
    [UnmanagedCallersOnly] static int Compare(int* first, int* second) => (int)Plain() + 1; // compare
    [MethodImpl(NoInlining)] static long Native() { int* items = stackalloc int[2]; qsort(items, 2, 4, &Compare); return 1; } // native

    [MethodImpl(NoInlining)] static long Library() { new List<string> { "" }.ForEach(Visit); return 1; } // library
    [MethodImpl(NoInlining)] static void Visit(string item) => GC.KeepAlive(Plain()); // visit

    [MethodImpl(NoInlining)] static long leaf(long side) => side * side;
    [MethodImpl(NoInlining)] static long area(long side) => leaf(side) + 1;
    [MethodImpl(NoInlining)] static long sum() { long all = 0; for (int side = 0; side < 100000; side++) all += area(side); return all; }
    [MethodImpl(NoInlining)] static long calls() => sum() + 1;

    static readonly Func<long> Emitted = Emit();
    static Func<long> Emit()
    {
        var method = new DynamicMethod("Emitted", typeof(long), null, typeof(Known));
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Call, typeof(Known).GetMethod("Spin"));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<long>>();
    }
    [MethodImpl(NoInlining)] static long Dynamic() => Emitted() + 1; // dynamic

    [MethodImpl(NoInlining)] static long stuck()
    {
        Console.WriteLine("ready");
        Thread.Sleep(Timeout.Infinite); // stuck
        return 1;
    }

    [MethodImpl(NoInlining)] static void Repeat(string mode, long milliseconds)
    {
        delegate*<long> work = mode switch
        {
            "deep" => &Deep, "native" => &Native, "library" => &Library, "calls" => &calls, "dynamic" => &Dynamic, "stuck" => &stuck, _ => &Plain,
        };
        long Now() => (long)Process.GetCurrentProcess().UserProcessorTime.TotalMilliseconds;
        for (long deadline = Now() + milliseconds; Now() < deadline;)
            for (int round = 0; round < 100; round++) work(); // repeat
    }

    [DllImport("libc.so.6")] static extern int open(string path, int flags);
    [DllImport("libc.so.6")] static extern nint write(int file, string text, nint length);
    static void Rename(string name) => write(open("/proc/self/comm", 1), name, name.Length);

    [MethodImpl(NoInlining)] static void run(string mode, long milliseconds)
    {
        Rename("started");
        Repeat(mode, milliseconds); // run
        Rename("ended");
    }

    static void Main(string[] arguments)
    {
        var (mode, milliseconds) = (arguments[0], long.Parse(arguments[1]));
        Repeat(mode == "stuck" ? "plain" : mode, 300);
        if (mode == "thread") new Thread(() => run(mode, milliseconds)).Start(); // start
        else run(mode, milliseconds); // start
    }
}
