package main

// void in_c(void);
// void call_back(void);
// void after_callback(void);
import "C"

func init() {
	workloads["cgo"] = func() { C.in_c() }
	workloads["callback"] = func() { C.call_back() }
	workloads["moved"] = func() { C.after_callback() }
}

//export inGo
func inGo() { compute() }

//go:noinline
func descend(depth int) int {
	var padding [64]int
	for slot := range padding {
		padding[slot] = depth
	}
	if depth > 0 {
		padding[0] = descend(depth - 1)
	}
	return padding[depth%64]
}

// Outgrows the goroutine's stack, and has other goroutines write over the old one.
//
//export moveStack
func moveStack() {
	descend(1000)
	done := make(chan int)
	for worker := 0; worker < 64; worker++ {
		go func() { done <- descend(30) }()
	}
	for worker := 0; worker < 64; worker++ {
		<-done
	}
}
