// A Node.js addon that calls its argument. It declares the little that it needs of Node-API.
#include <stddef.h>

int napi_create_function(void *env, const char *name, size_t length, void *(*body)(void *, void *),
                         void *data, void **result);
int napi_get_cb_info(void *env, void *info, size_t *count, void **arguments, void **receiver, void **data);
int napi_call_function(void *env, void *receiver, void *function, size_t count, void **arguments,
                       void **result);

static void *call_back(void *env, void *info) {
    size_t count = 1;
    void *function, *receiver, *result = NULL;
    napi_get_cb_info(env, info, &count, &function, &receiver, NULL);
    napi_call_function(env, receiver, function, 0, NULL, &result);
    return result;
}

void *napi_register_module_v1(void *env, void *exports) {
    napi_create_function(env, NULL, 0, call_back, NULL, &exports);
    return exports;
}
