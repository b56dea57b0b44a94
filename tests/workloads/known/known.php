<?php
// known.php MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.

namespace Shop;

function now(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] * 1e3 + $usage['ru_utime.tv_usec'] / 1e3;
}

function spin() { for ($i = 0, $sum = 0; $i < 200000; $i++) $sum = ($sum + $i) % 7; return $sum; } // spin

class Cart
{
    public function größe() { return spin() + 1; } // method
    public static function outer() { return (new self())->größe() + 1; } // outer
}

function repeat(string $mode, int $milliseconds)
{
    $deadline = now() + $milliseconds;
    while (now() < $deadline) ("Shop\\$mode")(); // repeat
}

function plain() { return Cart::outer() + 1; } // plain
function recurse(int $depth) { return 1 + ($depth ? recurse($depth - 1) : plain()); } // recurse
function deep() { return recurse(300) + 1; } // deep
function native() { return array_filter([1], function () { return plain() + 1; }); } // native
function values() { yield plain(); } // values
function generator() { foreach (values() as $value); } // generator

function leaf($side) { return $side * $side; }
function area($side) { return leaf($side) + 1; }
function sum() { return array_reduce(range(1, 1000), function ($sum, $side) { return $sum + area($side); }); }
function calls() { return sum() + 1; }

// A file's code is freed once it has run, and the next gets its addresses.
function define_and_call(string $name)
{
    file_put_contents("$name.php", '<?php Shop\spin();');
    include "$name.php";
}
function call_even() { define_and_call('Even'); }
function call_odd() { define_and_call('Oddd'); }
function churn() { call_even(); call_odd(); }

function stuck()
{
    echo "ready\n";
    sleep(3600); // stuck
}

function run(string $mode, int $milliseconds)
{
    file_put_contents('/proc/self/comm', 'started');
    repeat($mode, $milliseconds); // run
    file_put_contents('/proc/self/comm', 'ended');
}

[, $mode, $milliseconds] = $argv ?? [0, $_GET['mode'], $_GET['milliseconds']];
repeat(in_array($mode, ['fiber', 'stuck']) ? 'plain' : $mode, isset($argv) ? 300 : 0);
if ($mode == 'fiber') {
    (new \Fiber(function () use ($milliseconds) { run('plain', $milliseconds); }))->start(); // start
} else {
    run($mode, $milliseconds); // start
}
