//go:build cgo

#include "../workload.h"
#include "_cgo_export.h"

FRAME void in_c(void) { spin(1); }

FRAME void call_back(void) { inGo(); }

FRAME void after_callback(void) {
    moveStack();
    spin(1000);
}
