// Burns CPU in two functions. Given two file names, it saves Go's own CPU and heap profiles there.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var sum uint64
var kept []byte

//go:noinline
func mix(state uint64) uint64 {
	for range 1000 {
		state = state*6364136223846793005 + 1
	}
	return state
}

//go:noinline
func spin() {
	for range 500_000 {
		sum = mix(sum)
	}
}

func main() {
	if len(os.Args) < 3 {
		spin()
		return
	}
	cpu, _ := os.Create(os.Args[1])
	pprof.StartCPUProfile(cpu)
	spin()
	pprof.StopCPUProfile()
	kept = make([]byte, 64<<20)
	runtime.GC()
	heap, _ := os.Create(os.Args[2])
	pprof.WriteHeapProfile(heap)
}
