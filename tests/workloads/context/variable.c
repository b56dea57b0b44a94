// Holds OpenTelemetry's thread context. No sample lies in its code.
__thread char before[40] = {1};
__thread void *otel_thread_ctx_v1;

void publish(void *record) { before[0]++, otel_thread_ctx_v1 = record; }
