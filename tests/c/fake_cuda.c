/* Stands in for libcuda.so.1, with NVIDIA's declarations. It runs no kernel, but lists the work that
   reaches each stream, and aborts on a misuse. Device memory is the host's. */

#include <assert.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams

enum { MOST_NODES = 256, MOST_ARGUMENTS = 64 };

struct CUfunc_st {
    int index, argument_count;
};

struct CUmod_st {
    char *code;
    struct CUfunc_st functions[MOST_NODES];
};

struct CUgraphNode_st {
    int position;
    CUDA_KERNEL_NODE_PARAMS_v1 launch;
    unsigned long long arguments[MOST_ARGUMENTS];
};

struct CUgraph_st {
    int count;
    struct CUgraphNode_st nodes[MOST_NODES];
};

struct CUgraphExec_st {
    CUgraph source;
    struct CUgraph_st copy;
};

static char work[1 << 20];
static int used, graphs;
static _Thread_local int contexts;

#define LIST(...) (assert(contexts > 0), used += sprintf(work + used, __VA_ARGS__))

/* A line for each piece of work since this was last called. */
const char *fake_cuda_work(void) {
    work[used] = 0;
    used = 0;
    return work;
}

int fake_cuda_refuses_graphs;

int fake_cuda_graphs(void) { return graphs; }

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return snprintf(name, room, "fake"), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = (CUcontext)work, 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts++, 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return contexts--, 0; }
CUresult cuStreamSynchronize(CUstream stream) { return LIST("%p wait\n", (void *)stream), 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    assert(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    return *value = 9, 0;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) { return *memory = (CUdeviceptr)aligned_alloc(256, bytes), 0; }
CUresult cuMemFree(CUdeviceptr memory) { return LIST("free\n"), free((void *)memory), 0; }

CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char value, size_t bytes, CUstream stream) {
    return memset((void *)memory, value, bytes), 0;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return LIST("%p send\n", (void *)stream), memcpy((void *)to, from, bytes), 0;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return LIST("%p fetch\n", (void *)stream), memcpy(to, (void *)from, bytes), 0;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *code, unsigned count, CUjit_option *options, void **values) {
    assert(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    *module = calloc(1, sizeof **module);
    return (*module)->code = strdup(code), 0;
}

CUresult cuModuleUnload(CUmodule module) { return free(module->code), free(module), 0; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char parameter[64];
    int index = atoi(name + strlen("kernel_")), count = 0;
    while (sprintf(parameter, "%s_param_%d", name, count), strstr(module->code, parameter)) count++;
    assert(0 < count && count <= MOST_ARGUMENTS);
    module->functions[index] = (struct CUfunc_st){index, count};
    return *function = &module->functions[index], 0;
}

static void describe(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
    assert(launch->sharedMemBytes == 0 && !launch->extra);
    node->launch = *launch;
    for (int i = 0; i < launch->func->argument_count; i++) memcpy(&node->arguments[i], launch->kernelParams[i], 8);
}

static void run(CUgraphNode node, CUstream stream) {
    CUDA_KERNEL_NODE_PARAMS_v1 *it = &node->launch;
    LIST("%p kernel %d grid %u %u %u block %u %u %u of", (void *)stream, it->func->index, it->gridDimX, it->gridDimY,
         it->gridDimZ, it->blockDimX, it->blockDimY, it->blockDimZ);
    for (int i = 0; i < it->func->argument_count; i++) LIST(" %#llx", node->arguments[i]);
    LIST("\n");
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    struct CUgraphNode_st node;
    describe(&node, &(CUDA_KERNEL_NODE_PARAMS_v1){function, x, y, z, tx, ty, tz, shared, arguments, extra});
    return run(&node, stream), 0;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return graphs++, *graph = calloc(1, sizeof **graph), 0; }
CUresult cuGraphDestroy(CUgraph graph) { return graphs--, free(graph), 0; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return graphs--, free(graph), 0; }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *before, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
    assert(graph->count < MOST_NODES && count == (graph->count > 0));
    *node = &graph->nodes[graph->count];
    assert(count == 0 || before[0] == *node - 1);
    (*node)->position = graph->count++;
    return describe(*node, launch), 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    if (fake_cuda_refuses_graphs) return CUDA_ERROR_OUT_OF_MEMORY;
    *executable = malloc(sizeof **executable);
    return graphs++, **executable = (struct CUgraphExec_st){graph, *graph}, 0;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
    assert(node == &graph->source->nodes[node->position]);
    return describe(&graph->copy.nodes[node->position], launch), 0;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    LIST("%p graph\n", (void *)stream);
    for (int i = 0; i < graph->copy.count; i++) run(&graph->copy.nodes[i], stream);
    return 0;
}
