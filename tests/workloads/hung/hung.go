// A thread waits in a system call for input that never comes.
package main

import (
	"fmt"
	"syscall"
)

//go:noinline
func transfer(pipe int) {
	syscall.Read(pipe, make([]byte, 1)) // stuck
}

func main() {
	ends := make([]int, 2)
	syscall.Pipe(ends)
	fmt.Println("ready")
	transfer(ends[0])
}
