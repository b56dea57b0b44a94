//go:build unprofiled

package main

func writeOwnProfile() {}
