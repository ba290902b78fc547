// Tensors, strings, sequences and maps.
#include "client.h"

static int frees;

static void count_free(OrtAllocator *own, void *start) {
    frees++;
    free(start);
}

static const OrtMemoryInfo *cpu_info(const OrtAllocator *own) { return cpu; }

static void check_tensors(void) {
    float elements[6] = {0};
    OrtValue *tensor = floats(elements, SHAPE(2, 3)), *other;
    void *element;
    size_t size;
    OK(TensorAt(tensor, SHAPE(1, 1), &element));
    CHECK(data(tensor) == elements && element == &elements[4]);
    FAILS(ORT_INVALID_ARGUMENT, TensorAt(tensor, SHAPE(2, 0), &element));
    FAILS(ORT_INVALID_ARGUMENT, CreateTensorWithDataAsOrtValue(cpu, elements, 8, SHAPE(3), 1, &other));
    FAILS(ORT_FAIL, CreateTensorAsOrtValue(allocator, SHAPE(-1), 1, &other));
    api->ReleaseValue(tensor);

    OK(CreateTensorAsOrtValue(allocator, SHAPE(5), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4, &tensor));
    OK(GetTensorSizeInBytes(tensor, &size));
    CHECK(size == 3);
    api->ReleaseValue(tensor);

    OrtAllocator deleter = {.version = ORT_API_VERSION, .Free = count_free, .Info = cpu_info};
    OK(CreateTensorWithDataAndDeleterAsOrtValue(&deleter, malloc(8), 8, SHAPE(2), 1, &tensor));
    api->ReleaseValue(tensor);
    CHECK(frees == 1);
}

static void check_strings(const OrtValue *doubled) {
    char text[16] = {0};
    size_t length, offsets[3];
    OK(GetStringTensorDataLength(doubled, &length));
    OK(GetStringTensorContent(doubled, text, length, offsets, 3));
    CHECK(!strcmp(text, "ababéé") && offsets[0] == 0 && offsets[1] == 4 && offsets[2] == 4);
    FAILS(ORT_FAIL, GetStringTensorContent(doubled, text, length - 1, offsets, 3));
    OK(GetStringTensorElementLength(doubled, 2, &length));
    OK(GetStringTensorElement(doubled, length, 2, text));
    CHECK(length == 4 && !memcmp(text, "éé", 4));
    FAILS(ORT_INVALID_ARGUMENT, GetStringTensorElementLength(doubled, 3, &length));
}

static void check_maps(const OrtValue *scores) {
    OrtValue *map, *keys, *values;
    size_t count;
    ONNXType kind;
    OK(GetValueCount(scores, &count));
    OK(GetValue(scores, 1, allocator, &map));
    OK(GetValueType(map, &kind));
    CHECK(count == 2 && kind == ONNX_TYPE_MAP);
    OK(GetValue(map, 0, allocator, &keys));
    OK(GetValue(map, 1, allocator, &values));
    HOLDS(keys, int64_t, 4, 5);
    HOLDS(values, float, 4, 3);
    api->ReleaseValue(map);
    OK(CreateValue(LIST(const OrtValue *, keys, values), 2, ONNX_TYPE_MAP, &map));
    OK(GetValueCount(map, &count));
    CHECK(count == 2);
    for (int i = 0; i < 3; i++) api->ReleaseValue(LIST(OrtValue *, map, keys, values)[i]);
}

static void check_container_types(const OrtSession *session) {
    OrtTypeInfo *scores, *item;
    const OrtSequenceTypeInfo *sequence;
    const OrtMapTypeInfo *map;
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType key;
    OK(SessionGetOutputTypeInfo(session, 1, &scores));
    OK(CastTypeInfoToTensorInfo(scores, &tensor));
    OK(CastTypeInfoToSequenceTypeInfo(scores, &sequence));
    OK(GetSequenceElementType(sequence, &item));
    OK(CastTypeInfoToMapTypeInfo(item, &map));
    OK(GetMapKeyType(map, &key));
    CHECK(!tensor && key == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
    api->ReleaseTypeInfo(item);
    api->ReleaseTypeInfo(scores);
}

void check_values(void) {
    check_tensors();

    OrtSession *session = load("containers.onnx", NULL);
    float table[] = {1, 2, 3, 4};
    OrtValue *rows[] = {floats(table, SHAPE(1, 2)), floats(table + 2, SHAPE(1, 2))}, *inputs[2], *outputs[2] = {0};
    char *buffer;
    OK(CreateTensorAsOrtValue(allocator, SHAPE(3), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, &inputs[0]));
    OK(FillStringTensor(inputs[0], NAMES("x", "", "y"), 3));
    OK(FillStringTensorElement(inputs[0], "é", 2));
    OK(GetResizedStringTensorElementBuffer(inputs[0], 0, 2, &buffer));
    memcpy(buffer, "ab", 2);
    OK(CreateValue((const OrtValue **)rows, 2, ONNX_TYPE_SEQUENCE, &inputs[1]));
    // The second run writes into the outputs of the first. ONNX Runtime would append to the old strings.
    for (int round = 0; round < 1 + is_sardonyx; round++) {
        OK(Run(session, NULL, NAMES("words", "rows"), (const OrtValue **)inputs, 2, NAMES("doubled", "scores"), 2, outputs));
        check_strings(outputs[0]);
        check_maps(outputs[1]);
    }
    check_container_types(session);
    for (int i = 0; i < 2; i++) api->ReleaseValue(rows[i]), api->ReleaseValue(inputs[i]), api->ReleaseValue(outputs[i]);
    api->ReleaseSession(session);
}
