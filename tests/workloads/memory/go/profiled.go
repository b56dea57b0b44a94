//go:build !unprofiled

package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

// Samples are fine enough for a test's bounds.
func init() { runtime.MemProfileRate = 64 << 10 }

func writeOwnProfile() {
	file, _ := os.Create("own.pb.gz")
	pprof.WriteHeapProfile(file)
	file.Close()
}
