// Making sessions, their options, and what they say of a model.
#include "client.h"

static char contents[1 << 16];

static size_t read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    size_t length = fread(contents, 1, sizeof contents - 1, file);
    fclose(file);
    contents[length] = 0;
    return length;
}

static void expect_axes(OrtTypeInfo *info, int64_t first, const char *name) {
    const OrtTensorTypeAndShapeInfo *tensor;
    int64_t sizes[2];
    const char *names[2];
    size_t rank;
    OK(CastTypeInfoToTensorInfo(info, &tensor));
    OK(GetDimensionsCount(tensor, &rank));
    OK(GetDimensions(tensor, sizes, 2));
    OK(GetSymbolicDimensions(tensor, names, 2));
    CHECK(rank == 2 && sizes[0] == first && sizes[1] == 2 && !strcmp(names[0], name) && !*names[1]);
    api->ReleaseTypeInfo(info);
}

static void check_description(void) {
    OrtSession *session;
    OK(CreateSessionFromArray(env, contents, read_file("affine.onnx"), NULL, &session));
    memset(contents, 0, sizeof contents);
    FAILS(ORT_NO_SUCHFILE, CreateSession(env, "absent.onnx", NULL, &(OrtSession *){0}));
    FAILS(ORT_INVALID_PROTOBUF, CreateSessionFromArray(env, "no model", 8, NULL, &(OrtSession *){0}));

    size_t inputs, outputs, defaults;
    char *text, **keys;
    OrtTypeInfo *info;
    OK(SessionGetInputCount(session, &inputs));
    OK(SessionGetOutputCount(session, &outputs));
    OK(SessionGetOverridableInitializerCount(session, &defaults));
    CHECK(inputs == 1 && outputs == 2 && defaults == 1);
    OK(SessionGetOverridableInitializerName(session, 0, allocator, &text));
    expect_text(text, "bias");
    FAILS(ORT_FAIL, SessionGetInputName(session, 1, allocator, &text));
    OK(SessionGetInputTypeInfo(session, 0, &info));
    expect_axes(info, -1, "batch");
    // The file leaves both axes of this output open.
    OK(SessionGetOutputTypeInfo(session, 1, &info));
    expect_axes(info, -1, "batch");

    OrtModelMetadata *metadata;
    int64_t version, count;
    OK(SessionGetModelMetadata(session, &metadata));
    api->ReleaseSession(session);
    OK(ModelMetadataGetProducerName(metadata, allocator, &text));
    expect_text(text, "maker");
    OK(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &count));
    OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, keys[0], &text));
    expect_text(text, "a,b");
    expect_text(keys[0], "labels");
    OK(AllocatorFree(allocator, keys));
    OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "absent", &text));
    OK(ModelMetadataGetVersion(metadata, &version));
    CHECK(!text && count == 1 && version == 7);
    api->ReleaseModelMetadata(metadata);
}

static void note_message(void *seen, OrtLoggingLevel level, const char *category, const char *id, const char *place, const char *message) {
    *(bool *)seen |= level == ORT_LOGGING_LEVEL_WARNING && !strcmp(id, "mine") && strstr(message, "`sardonyx.skip_padding`?");
}

static void check_options(void) {
    OrtSessionOptions *first, *options;
    OrtValue *scale = floats(LIST(float, -1, 1), SHAPE(2)), *x = floats(LIST(float, 1, 2), SHAPE(1, 2));
    OK(CreateSessionOptions(&first));
    OK(AddSessionConfigEntry(first, "sardonyx.skip_pading", "1"));
    OK(CloneSessionOptions(first, &options));
    api->ReleaseSessionOptions(first);
    size_t size = 0;
    char text[2], *path;
    OK(GetSessionConfigEntry(options, "sardonyx.skip_pading", NULL, &size));
    OK(GetSessionConfigEntry(options, "sardonyx.skip_pading", text, &size));
    CHECK(size == 2 && !strcmp(text, "1"));
    FAILS(ORT_INVALID_ARGUMENT, GetSessionConfigEntry(options, "sardonyx.skip_pading", text, &(size_t){1}));
    FAILS(ORT_INVALID_ARGUMENT, SetSessionGraphOptimizationLevel(options, 50));

    bool was_warned = false;
    OK(SetUserLoggingFunction(options, note_message, &was_warned));
    OK(SetSessionLogId(options, "mine"));
    OK(SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_WARNING));
    OK(AddInitializer(options, "scale", scale));
    OK(AddFreeDimensionOverrideByName(options, "batch", 1));
    OK(EnableProfiling(options, "profile"));
    OrtSession *session = load("affine.onnx", options);
    OrtTypeInfo *info;
    OK(SessionGetOutputTypeInfo(session, 0, &info));
    expect_axes(info, 1, "");
    OrtValue *y = run_one(session, x);
    HOLDS(y, float, 9, 22);
    OK(SessionEndProfiling(session, allocator, &path));
    read_file(path);
    CHECK(was_warned == is_sardonyx && contents[0] == '[' && strstr(contents, "model_run") && strstr(contents, "_kernel_time"));
    OK(AllocatorFree(allocator, path));
    api->ReleaseSession(session);

    OK(SessionOptionsSetLoadCancellationFlag(options, true));
    FAILS(ORT_MODEL_LOAD_CANCELED, CreateSession(env, "affine.onnx", options, &session));
    api->ReleaseSessionOptions(options);
    for (int i = 0; i < 3; i++) api->ReleaseValue(LIST(OrtValue *, scale, x, y)[i]);
}

static void check_custom_operators(void) {
    OrtSessionOptions *options;
    OK(CreateSessionOptions(&options));
    FAILS(ORT_FAIL, RegisterCustomOpsLibrary_V2(options, "./absent.so"));
    OK(RegisterCustomOpsLibrary_V2(options, "./operators.so"));
    OrtSession *session = load("custom.onnx", options);
    OrtValue *x = floats(LIST(float, -1, 2), SHAPE(2)), *y = run_one(session, x), *empty = floats(NULL, SHAPE(0)), *none = NULL;
    HOLDS(y, float, -1, -1, -2, -2);
    FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), (const OrtValue **)&empty, 1, NAMES("y"), 1, &none));
    for (int i = 0; i < 3; i++) api->ReleaseValue(LIST(OrtValue *, x, y, empty)[i]);
    api->ReleaseSession(session);
    api->ReleaseSessionOptions(options);
}

static OrtValueInfo *declare(const OrtModelEditorApi *editor, const char *name) {
    OrtTensorTypeAndShapeInfo *tensor;
    OrtTypeInfo *type;
    OrtValueInfo *declared;
    OK(CreateTensorTypeAndShapeInfo(&tensor));
    OK(SetTensorElementType(tensor, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
    OK(SetDimensions(tensor, SHAPE(-1)));
    CHECK(!editor->CreateTensorTypeInfo(tensor, &type) && !editor->CreateValueInfo(name, type, &declared));
    api->ReleaseTypeInfo(type);
    api->ReleaseTensorTypeAndShapeInfo(tensor);
    return declared;
}

static void check_model_editor(void) {
    const OrtModelEditorApi *editor = api->GetModelEditorApi();
    OrtValueInfo *input = declare(editor, "x"), *output = declare(editor, "y");
    OrtOpAttr *alpha;
    OrtNode *node;
    OrtGraph *graph;
    OrtModel *model;
    OrtSessionOptions *options;
    OrtSession *session;
    OK(CreateOpAttr("alpha", &(float){3}, 1, ORT_OP_ATTR_FLOAT, &alpha));
    OK(CreateSessionOptions(&options));
    CHECK(!editor->CreateNode("LeakyRelu", "", "leak", NAMES("x"), 1, NAMES("y"), 1, &alpha, 1, &node) && !alpha);
    CHECK(!editor->CreateGraph(&graph) && !editor->AddNodeToGraph(graph, node));
    CHECK(!editor->SetGraphInputs(graph, &input, 1) && !editor->SetGraphOutputs(graph, &output, 1));
    CHECK(!editor->CreateModel(NAMES(""), LIST(int, 21), 1, &model) && !editor->AddGraphToModel(model, graph));
    CHECK(!editor->CreateSessionFromModel(env, model, options, &session));
    OrtValue *x = floats(LIST(float, -1, 2), SHAPE(2)), *y = run_one(session, x);
    HOLDS(y, float, -3, 2);
    api->ReleaseValue(x);
    api->ReleaseValue(y);
    api->ReleaseSession(session);
    api->ReleaseSessionOptions(options);
    api->ReleaseModel(model);
}

void check_sessions(void) {
    check_description();
    check_options();
    check_custom_operators();
    check_model_editor();
}
