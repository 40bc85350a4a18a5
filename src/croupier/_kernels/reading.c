/* Threads and forked processes share a file's position, so no read may depend on it. */
#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64
#include <errno.h>

#include "arithmetic.h"
#include "tokens.h"

#ifdef _WIN32
#include <io.h>
#include <windows.h>

static int64_t pread(int descriptor, char *out, size_t size, int64_t place) {
    OVERLAPPED at = {0};
    DWORD done = 0;
    at.Offset = (DWORD)place;
    at.OffsetHigh = (DWORD)(place >> 32);
    if (ReadFile((HANDLE)_get_osfhandle(descriptor), out, (DWORD)size, &done, &at)) return done;
    errno = EIO;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}
#else
#include <unistd.h>
#endif

int64_t cr_read_at(int descriptor, char *out, int64_t size, int64_t place) {
    int64_t done = 0;
    while (done < size) {
        const int64_t more = pread(descriptor, out + done, MIN(size - done, 1 << 30), place + done);
        if (more == 0) break;
        if (more < 0 && errno != EINTR) return -1;
        if (more > 0) done += more;
    }
    return done;
}
