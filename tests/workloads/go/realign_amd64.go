package main

import "workload/assembly"

func init() { workloads["realign"] = realign }

func realign() {
	assembly.InRegister(1000000)
	assembly.InSlot(1000000)
}
