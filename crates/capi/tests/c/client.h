// What the parts of the client share. It checks a library of ONNX Runtime's C API, and aborts at the first fault.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const OrtApi *api;
extern OrtEnv *env;
extern OrtAllocator *allocator;
extern OrtMemoryInfo *cpu;
// Whether the library is Sardonyx, which promises more than ONNX Runtime does.
extern bool is_sardonyx;

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))
#define FAILS(code, call) expect_status(code, api->call, __FILE__, __LINE__)
#define OK(call) FAILS(ORT_OK, call)
#define LIST(type, ...) ((type[]){__VA_ARGS__})
#define NAMES(...) LIST(const char *, __VA_ARGS__)
#define SHAPE(...) LIST(int64_t, __VA_ARGS__), sizeof LIST(int64_t, __VA_ARGS__) / sizeof(int64_t)
#define HOLDS(value, type, ...) CHECK(!memcmp(data(value), LIST(type, __VA_ARGS__), sizeof LIST(type, __VA_ARGS__)))

// Releases the status, after checking its code.
void expect_status(OrtErrorCode code, OrtStatus *status, const char *file, int line);
// Frees text from `allocator`, after comparing it.
void expect_text(char *text, const char *expected);
OrtSession *load(const char *path, const OrtSessionOptions *options);
// A tensor of `float` over the caller's memory.
OrtValue *floats(float *elements, const int64_t *shape, size_t rank);
void *data(OrtValue *tensor);
// The output `y` for the input `x`.
OrtValue *run_one(OrtSession *session, const OrtValue *x);

void check_values(void);
void check_sessions(void);
void check_runs(void);
