// Keeps 300 MiB in one function and 100 in another, and 400 pass through a third.
package main

import (
	"runtime"
	"time"
)

var kept [][]byte
var last []byte

func block(size int) []byte {
	bytes := make([]byte, size)
	for at := 0; at < size; at += 4096 {
		bytes[at] = 1
	}
	return bytes
}

//go:noinline
func large() {
	for i := 0; i < 150; i++ {
		kept = append(kept, block(2<<20))
	}
}

//go:noinline
func small() {
	for i := 0; i < 100*128; i++ {
		kept = append(kept, block(8<<10))
	}
}

//go:noinline
func churn() {
	for i := 0; i < 400*128; i++ {
		last = block(8 << 10)
	}
}

func main() {
	large()
	small()
	churn()
	runtime.GC()
	writeOwnProfile()
	time.Sleep(2 * time.Second)
}
