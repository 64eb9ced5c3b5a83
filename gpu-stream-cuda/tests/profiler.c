// A profiler that prints the NVTX calls it gets, for the tests in `src/nvtx.rs`.

#include <stdio.h>

typedef void (*Function)(void);
struct Callbacks { size_t size; int (*module_table)(int module, Function*** table, unsigned* size); };
struct VersionInfo { size_t size; unsigned version; };

static int push(const char* name) { return fprintf(stderr, "push %s\n", name); }
static int pop(void) { return fprintf(stderr, "pop\n"); }
static void name_stream(void* stream, const char* name) { fprintf(stderr, "stream %p %s\n", stream, name); }

static int hook(const struct Callbacks* callbacks, int module, unsigned id, Function function) {
    Function** table;
    unsigned size;
    if (!callbacks->module_table(module, &table, &size) || id >= size) return 0;
    *table[id] = function;
    return 1;
}

int InitializeInjectionNvtx2(const void* (*export_table)(unsigned)) {
    const struct Callbacks* callbacks = export_table(1);
    const struct VersionInfo* info = export_table(3);
    fprintf(stderr, "version %u\n", info->version);
    return hook(callbacks, 1, 9, (Function)push) && hook(callbacks, 1, 11, (Function)pop) &&
           hook(callbacks, 2, 5, (Function)name_stream);
}
