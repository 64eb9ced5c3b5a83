// Fills one buffer on two streams. With the argument `ordered`, it waits between the two.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long CUdeviceptr;
int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
int cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, void *stream);

#define CHECK(call) ((call) == 0 ? (void)0 : exit(1))

static void fill(CUdeviceptr buffer, void *stream) {
    CHECK(cuMemsetD8Async(buffer, 1, 64, stream)); // Line: fill.
}

int main(int count, char **arguments) {
    void *context, *first, *second;
    CUdeviceptr buffer;
    int devices;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&devices));
    CHECK(cuDevicePrimaryCtxRetain(&context, devices - 1));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&first, 1));
    CHECK(cuStreamCreate(&second, 1));
    CHECK(cuMemAlloc_v2(&buffer, 64));
    fill(buffer, first); // Line: first.
    if (count > 1 && strcmp(arguments[1], "ordered") == 0) {
        CHECK(cuStreamSynchronize(first));
    }
    fill(buffer, second); // Line: second.
    CHECK(cuCtxSynchronize());
    printf("devices: %d\n", devices);
    return 0;
}
