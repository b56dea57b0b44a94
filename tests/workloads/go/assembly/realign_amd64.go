// Package assembly is apart because a package that uses cgo cannot have any.
package assembly

func InRegister(rounds int)
func InSlot(rounds int)
