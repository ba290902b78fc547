// usage: client LIBRARY
#include <dlfcn.h>

#include "client.h"

const OrtApi *api;
OrtEnv *env;
OrtAllocator *allocator;
OrtMemoryInfo *cpu;
bool is_sardonyx;

void expect_status(OrtErrorCode code, OrtStatus *status, const char *file, int line) {
    OrtErrorCode found = status ? api->GetErrorCode(status) : ORT_OK;
    if (found != code) {
        fprintf(stderr, "%s:%d: code %d, not %d: %s\n", file, line, found, code, status ? api->GetErrorMessage(status) : "");
        abort();
    }
    api->ReleaseStatus(status);
}

void expect_text(char *text, const char *expected) {
    CHECK(!strcmp(text, expected));
    OK(AllocatorFree(allocator, text));
}

OrtSession *load(const char *path, const OrtSessionOptions *options) {
    OrtSession *session;
    OK(CreateSession(env, path, options, &session));
    return session;
}

OrtValue *floats(float *elements, const int64_t *shape, size_t rank) {
    size_t bytes = sizeof(float);
    for (size_t axis = 0; axis < rank; axis++) bytes *= shape[axis];
    OrtValue *tensor;
    OK(CreateTensorWithDataAsOrtValue(cpu, elements, bytes, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &tensor));
    return tensor;
}

void *data(OrtValue *tensor) {
    void *start;
    OK(GetTensorMutableData(tensor, &start));
    return start;
}

OrtValue *run_one(OrtSession *session, const OrtValue *x) {
    OrtValue *y = NULL;
    OK(Run(session, NULL, NAMES("x"), &x, 1, NAMES("y"), 1, &y));
    return y;
}

static void check_table(const OrtApiBase *base) {
    CHECK(!strcmp(base->GetVersionString(), "1.32.0") && base->GetApi(1) && base->GetApi(32) && !base->GetApi(33));
    for (int slot = 0; slot < 429; slot++) CHECK(((void *const *)base->GetApi(32))[slot]);
    CHECK(api->GetCompileApi()->CompileModel && !api->GetTrainingApi(ORT_API_VERSION));
    char **providers;
    int count;
    OK(GetAvailableProviders(&providers, &count));
    CHECK(!strcmp(providers[count - 1], "CPUExecutionProvider"));
    OK(ReleaseAvailableProviders(providers, count));
}

// ONNX Runtime would crash on most of these.
static void check_bad_arguments(void) {
    size_t count;
    OrtSession *session = load("affine.onnx", NULL);
    OrtValue *value = NULL;
    char *name;
    FAILS(ORT_INVALID_ARGUMENT, SessionGetInputCount(NULL, &count));
    FAILS(ORT_INVALID_ARGUMENT, SessionGetInputCount((OrtSession *)cpu, &count));
    FAILS(ORT_INVALID_ARGUMENT, SessionGetInputCount(session, NULL));
    FAILS(ORT_INVALID_ARGUMENT, SessionGetInputName(session, 0, (OrtAllocator *)cpu, &name));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), LIST(const OrtValue *, NULL), 1, NAMES("y"), 1, &value));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NULL, NULL, 1, NAMES("y"), 1, &value));
    FAILS(ORT_INVALID_ARGUMENT, CreateTensorAsOrtValue(allocator, SHAPE(1), 1000, &value));
    FAILS(ORT_INVALID_ARGUMENT, CreateTensorAsOrtValue(allocator, LIST(int64_t, 1), SIZE_MAX, 1, &value));
    api->ReleaseValue(NULL);
    api->ReleaseValue((OrtValue *)session);
    api->ReleaseSession(session);

    OrtStatus *status = api->SetCurrentGpuDeviceId(0);
    CHECK(strstr(api->GetErrorMessage(status), "SetCurrentGpuDeviceId"));
    expect_status(ORT_NOT_IMPLEMENTED, status, __FILE__, __LINE__);
}

int main(int count, char **arguments) {
    // Some bindings unload the library with their environment, and load it again for the next.
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(arguments[count - 1], RTLD_NOW);
        CHECK(library);
        const OrtApiBase *base = ((const OrtApiBase *(*)(void))dlsym(library, "OrtGetApiBase"))();
        api = base->GetApi(ORT_API_VERSION);
        is_sardonyx = strstr(api->GetBuildInfoString(), "Sardonyx");
        OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "client", &env));
        OK(GetAllocatorWithDefaultOptions(&allocator));
        OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
        if (round == 0) {
            check_values();
            check_sessions();
            check_runs();
        }
        check_table(base);
        if (is_sardonyx) check_bad_arguments();
        api->ReleaseMemoryInfo(cpu);
        api->ReleaseEnv(env);
        CHECK(!dlclose(library));
    }
    puts("passed");
}
