// Recognises a digit through ONNX Runtime's C API, which Sardonyx serves: `digits digits.onnx`.

#include <stdio.h>
#include <stdlib.h>

#include "onnxruntime_c_api.h"

static const OrtApi *api;

static void check(OrtStatus *status) {
    if (status) {
        fprintf(stderr, "error: %s\n", api->GetErrorMessage(status));
        exit(1);
    }
}

// Paths are wide on Windows.
#ifdef _WIN32
#define main wmain
#endif

int main(int count, ORTCHAR_T **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: digits MODEL\n");
        return 2;
    }
    const char *picture = "..####.."
                          "..##.#.."
                          "..#..#.."
                          "....##.."
                          "...###.."
                          "...###.."
                          "...##..."
                          "...#....";
    float pixels[64], *probabilities;
    for (int i = 0; i < 64; i++) pixels[i] = picture[i] == '#';

    OrtEnv *environment;
    OrtSession *session;
    OrtMemoryInfo *memory;
    OrtValue *image, *output = NULL;
    const int64_t shape[] = {1, 1, 8, 8};
    const char *input_name = "image", *output_name = "probabilities";
    api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "digits", &environment));
    check(api->CreateSession(environment, arguments[1], NULL, &session));
    check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    check(api->CreateTensorWithDataAsOrtValue(memory, pixels, sizeof pixels, shape, 4,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &image));
    check(api->Run(session, NULL, &input_name, (const OrtValue **)&image, 1, &output_name, 1, &output));
    check(api->GetTensorMutableData(output, (void **)&probabilities));

    int digit = 0;
    for (int i = 1; i < 10; i++) {
        if (probabilities[i] > probabilities[digit]) digit = i;
    }
    printf("the digit is %d\n", digit);

    api->ReleaseValue(output);
    api->ReleaseValue(image);
    api->ReleaseMemoryInfo(memory);
    api->ReleaseSession(session);
    api->ReleaseEnv(environment);
    return 0;
}
