// A server whose endpoint /heavy takes three times the CPU time of /light, and a client for it.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"time"
)

var sink uint64

//go:noinline
func spin(turns uint64) {
	for i := uint64(0); i < turns; i++ {
		sink = sink*31 + i
	}
}

//go:noinline
func heavy() { spin(3_000_000) }

//go:noinline
func light() { spin(1_000_000) }

func handle(_ http.ResponseWriter, request *http.Request) {
	number := request.URL.RawQuery
	work, trace := light, "11"
	if request.URL.Path == "/heavy" {
		work, trace = heavy, "ab"
	}
	labels := pprof.Labels(
		"endpoint", request.URL.Path, "secret", "hunter2", "request", number,
		"trace_id", fmt.Sprintf("%032s", trace), "span_id", fmt.Sprintf("1%015s", number),
	)
	pprof.Do(request.Context(), labels, func(context.Context) { work() })
}

func main() {
	server := httptest.NewServer(http.HandlerFunc(handle))
	for began, number := time.Now(), 0; time.Since(began) < 2*time.Second || number < 600; number++ {
		response, err := http.Get(fmt.Sprintf("%s/%s?%d", server.URL, []string{"heavy", "light"}[number%2], number))
		if err != nil {
			panic(err)
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}
