// Known.detour, which calls back into Java.
#include <jni.h>

static volatile int calls;

__attribute__((noinline)) void call_back(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "outer", "()V"));
    calls++;
}

JNIEXPORT void JNICALL Java_Known_detour(JNIEnv *env, jclass class) {
    call_back(env, class);
    calls++;
}
