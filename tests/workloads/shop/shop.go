// As shop.c.
package main

import (
	"os"
	"strconv"
	"time"
)

//go:noinline
func inStock(catalog []uint32, wanted uint32) (found uint32) {
	for _, product := range catalog {
		if product == wanted {
			found++
		}
	}
	return found
}

//go:noinline
func render(state uint32) uint32 {
	for round := uint32(0); round < 50000; round++ {
		state = state*state + round
	}
	return state
}

func main() {
	products, _ := strconv.Atoi(os.Args[1])
	catalog, state := make([]uint32, products), uint32(1)
	for start := time.Now(); time.Since(start) < time.Second; {
		state = render(state + inStock(catalog, state))
	}
}
