// Preloaded, this tells PMIx's rank 2 a second late that its first fence is over, as a busy host might.

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef void Callback(int status, void *data);
typedef int Fence(void *ranks, size_t num_ranks, void *infos, size_t num_infos, Callback *done, void *data);

static Callback *first_done;
static int first_status;

static void *call_late(void *data) {
    sleep(1);
    first_done(first_status, data);
    return NULL;
}

// PMIx's own thread must stay free to answer other calls.
static void delay(int status, void *data) {
    pthread_t thread;
    first_status = status;
    pthread_create(&thread, NULL, call_late, data);
    pthread_detach(thread);
}

int PMIx_Fence_nb(void *ranks, size_t num_ranks, void *infos, size_t num_infos, Callback *done, void *data) {
    Fence *real = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Fence_nb");
    if (!first_done && atoi(getenv("PMIX_RANK")) == 2) {
        first_done = done;
        done = delay;
    }
    return real(ranks, num_ranks, infos, num_infos, done, data);
}
