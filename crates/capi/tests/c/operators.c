// A library with one custom operator. `acme.RepeatAbs` repeats the absolute value of each element of a vector.
#include <onnxruntime_c_api.h>
#include <stdlib.h>

#define TRY(call) do { OrtStatus *status = api->call; if (status) return status; } while (0)

static const OrtApi *api;
static OrtCustomOpDomain *domain;
static const ONNXTensorElementDataType FLOAT = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

typedef struct {
    int64_t times;
    OrtOp *abs;
} Kernel;

typedef struct {
    const float *from;
    float *to;
    int64_t times;
} Task;

static const char *name(const OrtCustomOp *op) { return "RepeatAbs"; }
static const char *provider(const OrtCustomOp *op) { return NULL; }
static size_t one(const OrtCustomOp *op) { return 1; }
static int first_opset(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType of_floats(const OrtCustomOp *op, size_t index) { return FLOAT; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index) { return INPUT_OUTPUT_REQUIRED; }
static OrtMemType on_cpu(const OrtCustomOp *op, size_t index) { return OrtMemTypeDefault; }

// The output is a vector whose length is left open.
static OrtStatus *infer(const OrtCustomOp *op, OrtShapeInferContext *context) {
    const OrtOpAttr *attribute;
    int64_t times;
    OrtTensorTypeAndShapeInfo *output;
    TRY(ShapeInferContext_GetAttribute(context, "times", &attribute));
    TRY(ReadOpAttr(attribute, ORT_OP_ATTR_INT, &times, sizeof times, &(size_t){0}));
    if (times != 2) return api->CreateStatus(ORT_FAIL, "the attribute was misread");
    TRY(CreateTensorTypeAndShapeInfo(&output));
    TRY(SetTensorElementType(output, FLOAT));
    TRY(SetDimensions(output, &(int64_t){-1}, 1));
    TRY(SetSymbolicDimensions(output, &(const char *){"length"}, 1));
    TRY(ShapeInferContext_SetOutputTypeShape(context, 0, output));
    api->ReleaseTensorTypeAndShapeInfo(output);
    return NULL;
}

static OrtStatus *create(const OrtCustomOp *op, const OrtApi *same, const OrtKernelInfo *info, void **out) {
    Kernel *kernel = *out = malloc(sizeof(Kernel));
    TRY(KernelInfoGetAttribute_int64(info, "times", &kernel->times));
    return api->CreateOp(info, "Abs", "", 13, &(const char *){"T"}, &FLOAT, 1, NULL, 0, 1, 1, &kernel->abs);
}

static void destroy(void *kernel) {
    api->ReleaseOp(((Kernel *)kernel)->abs);
    free(kernel);
}

static void copy_element(void *own, size_t index) {
    Task *task = own;
    task->to[index] = task->from[index / task->times];
}

static OrtStatus *compute(void *own, OrtKernelContext *context) {
    Kernel *kernel = own;
    const OrtValue *x;
    OrtValue *absolute, *y;
    OrtTensorTypeAndShapeInfo *info;
    OrtAllocator *allocator;
    int64_t length;
    TRY(KernelContext_GetInput(context, 0, &x));
    TRY(GetTensorTypeAndShape(x, &info));
    TRY(GetDimensions(info, &length, 1));
    api->ReleaseTensorTypeAndShapeInfo(info);
    if (length == 0) return api->CreateStatus(ORT_INVALID_ARGUMENT, "there is nothing to repeat");

    Task task = {.times = kernel->times};
    TRY(GetAllocatorWithDefaultOptions(&allocator));
    TRY(CreateTensorAsOrtValue(allocator, &length, 1, FLOAT, &absolute));
    TRY(InvokeOp(context, kernel->abs, &x, 1, &absolute, 1));
    TRY(KernelContext_GetOutput(context, 0, &(int64_t){length * task.times}, 1, &y));
    TRY(GetTensorMutableData(absolute, (void **)&task.from));
    TRY(GetTensorMutableData(y, (void **)&task.to));
    TRY(KernelContext_ParallelFor(context, copy_element, length * task.times, 0, &task));
    api->ReleaseValue(absolute);
    return NULL;
}

static const OrtCustomOp OPERATOR = {
    .version = ORT_API_VERSION,
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputTypeCount = one,
    .GetOutputTypeCount = one,
    .GetInputType = of_floats,
    .GetOutputType = of_floats,
    .GetInputCharacteristic = required,
    .GetOutputCharacteristic = required,
    .GetInputMemoryType = on_cpu,
    .GetStartVersion = first_opset,
    .GetEndVersion = first_opset,
    .InferOutputShapeFn = infer,
    .CreateKernelV2 = create,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy,
};

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    api = base->GetApi(ORT_API_VERSION);
    if (!domain) {
        TRY(CreateCustomOpDomain("acme", &domain));
        TRY(CustomOpDomain_Add(domain, &OPERATOR));
    }
    return api->AddCustomOpDomain(options, domain);
}

__attribute__((destructor)) static void release_domain(void) {
    if (domain) api->ReleaseCustomOpDomain(domain);
}
