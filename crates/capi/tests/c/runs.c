// Runs: into the caller's memory, through bindings, from several threads and asynchronously.
#include <pthread.h>
#include <semaphore.h>

#include "client.h"

enum { CALLERS = 4, PENDING = 16 };

static OrtSession *session;
static OrtValue *x;
static sem_t finished;

static void check_plain_runs(void) {
    float memory[2];
    OrtValue *outputs[] = {NULL, floats(memory, SHAPE(1, 2))}, *flat = floats(memory, SHAPE(2)), *none = NULL;
    const OrtValue *inputs[] = {x, flat};
    OK(Run(session, NULL, NAMES("x"), inputs, 1, NAMES("negated", "y"), 2, outputs));
    HOLDS(outputs[0], float, -1, -2);
    CHECK(memory[0] == 12 && memory[1] == 26);
    OK(Run(session, NULL, NAMES("x", "bias"), inputs, 2, NAMES("y"), 1, outputs));
    HOLDS(outputs[0], float, 14, 32);

    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("z"), inputs, 1, NAMES("y"), 1, &none));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), inputs, 1, NAMES("z"), 1, &none));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), inputs + 1, 1, NAMES("y"), 1, &none));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), inputs, 1, NAMES("y"), 1, &flat));
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), inputs, 1, NAMES("y"), 0, &none));

    OrtRunOptions *options;
    OK(CreateRunOptions(&options));
    OK(RunOptionsSetTerminate(options));
    FAILS(ORT_FAIL, Run(session, options, NAMES("x"), inputs, 1, NAMES("y"), 1, &none));
    OK(RunOptionsUnsetTerminate(options));
    OK(Run(session, options, NAMES("x"), inputs, 1, NAMES("y"), 1, outputs));
    CHECK(!none);
    api->ReleaseRunOptions(options);
    for (int i = 0; i < 3; i++) api->ReleaseValue(LIST(OrtValue *, outputs[0], outputs[1], flat)[i]);
}

static void bind_input(OrtIoBinding *binding, const char *name, OrtValue *value) {
    OK(BindInput(binding, name, value));
    api->ReleaseValue(value);
}

static OrtValue *integer(int32_t *place) {
    OrtValue *tensor;
    OK(CreateTensorWithDataAsOrtValue(cpu, place, 4, SHAPE(1), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, &tensor));
    return tensor;
}

static void check_shared_cache(void) {
    enum { ROWS = 4, UNTOUCHED = 99 };
    OrtSession *decoder = load("cache.onnx", NULL);
    OrtIoBinding *binding;
    OK(CreateIoBinding(decoder, &binding));
    float token[8], caches[2][ROWS][8];
    int32_t last, total;
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < ROWS * 8; i++) caches[side][i / 8][i % 8] = UNTOUCHED;
        OrtValue *cache = floats(caches[side][0], SHAPE(1, 1, ROWS, 8));
        OK(BindOutput(binding, NAMES("keys", "values")[side], cache));
        bind_input(binding, NAMES("past_keys", "past_values")[side], cache);
    }
    bind_input(binding, "x", floats(token, SHAPE(1, 1, 8)));
    bind_input(binding, "last", integer(&last));
    bind_input(binding, "total", integer(&total));
    OK(BindOutputToDevice(binding, "y", cpu));
    for (last = 0, total = 1; total < ROWS; last++, total++) {
        for (int i = 0; i < 8; i++) token[i] = 10 * total;
        OK(RunWithBinding(decoder, NULL, binding));
        CHECK(caches[0][0][0] == 10 && caches[1][last][7] == token[7] && caches[1][total][0] == UNTOUCHED);
    }

    char *names;
    size_t *lengths, count;
    OrtValue **outputs;
    OK(GetBoundOutputNames(binding, allocator, &names, &lengths, &count));
    CHECK(count == 3 && lengths[1] == 6 && !memcmp(names, "keysvaluesy", 11));
    OK(GetBoundOutputValues(binding, allocator, &outputs, &count));
    api->ReleaseIoBinding(binding);
    api->ReleaseSession(decoder);
    // The newest token has by far the highest score.
    CHECK(data(outputs[0]) == caches[0] && *(float *)data(outputs[2]) == 30);
    for (size_t i = 0; i < count; i++) api->ReleaseValue(outputs[i]);
    for (int i = 0; i < 3; i++) OK(AllocatorFree(allocator, LIST(void *, names, lengths, outputs)[i]));
}

static void *run_several(void *unused) {
    for (int round = 0; round < 5; round++) {
        OrtValue *y = run_one(session, x);
        HOLDS(y, float, 12, 26);
        api->ReleaseValue(y);
    }
    return NULL;
}

static void on_finish(void *code, OrtValue **outputs, size_t count, OrtStatus *status) {
    expect_status((OrtErrorCode)(intptr_t)code, status, __FILE__, __LINE__);
    CHECK(count == !code);
    if (count) {
        HOLDS(outputs[0], float, 12, 26);
        api->ReleaseValue(outputs[0]);
    }
    sem_post(&finished);
}

static void check_concurrent_runs(void) {
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, run_several, NULL);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);

    const char *input = "x", *names[] = {"y", "absent"};
    OrtValue *outputs[PENDING] = {0};
    sem_init(&finished, 0, 0);
    for (int i = 0; i < PENDING; i++) {
        void *code = (void *)(intptr_t)(i % 2 ? ORT_INVALID_ARGUMENT : ORT_OK);
        OK(RunAsync(session, NULL, &input, (const OrtValue **)&x, 1, &names[i % 2], 1, &outputs[i], on_finish, code));
    }
    for (int i = 0; i < PENDING; i++) sem_wait(&finished);
}

void check_runs(void) {
    OrtSessionOptions *options;
    OK(CreateSessionOptions(&options));
    OK(SetIntraOpNumThreads(options, 2));
    session = load("affine.onnx", options);
    api->ReleaseSessionOptions(options);
    float elements[] = {1, 2};
    x = floats(elements, SHAPE(1, 2));
    check_plain_runs();
    check_shared_cache();
    check_concurrent_runs();
    api->ReleaseValue(x);
    api->ReleaseSession(session);
}
