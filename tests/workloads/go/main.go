// workload NAME: spends its time in one way, and reports how much that was.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"
)

const threadClock = 3

var (
	sink      int
	workloads = map[string]func(){
		"compute":     compute,
		"systemstack": traceback,
		"vdso":        clock,
		"runtime":     churn,
	}
)

func threadTime() time.Duration {
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return time.Duration(now.Nano())
}

//go:noinline
func repeat(work func()) {
	start := threadTime()
	for threadTime()-start < time.Second {
		work()
	}
	os.Stdout.WriteString("repeat " + strconv.Itoa(int(threadTime()-start)) + "\n")
}

func square(n int) int { return n * n % 7919 }

func sumOfSquares(limit int) (sum int) {
	for n := 0; n < limit; n++ {
		sum += square(sum + n)
	}
	return sum
}

func compute() { sink = sumOfSquares(100000) }

// The runtime walks a stack from the thread's own.
func traceback() {
	var callers [16]uintptr
	for round := 0; round < 1000; round++ {
		runtime.Callers(0, callers[:])
	}
}

func clock() {
	for round := 0; round < 10000; round++ {
		sink += time.Now().Nanosecond()
	}
}

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

// Keeps the scheduler, the collector and the growing of stacks busy.
func churn() {
	results := make(chan *tree)
	for worker := 0; worker < 4; worker++ {
		go func() { results <- grow(10) }()
	}
	grow(12)
	for worker := 0; worker < 4; worker++ {
		<-results
	}
}

func main() {
	runtime.LockOSThread()
	repeat(workloads[os.Args[1]])
}
