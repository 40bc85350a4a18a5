/* Threads and forked processes share a file's position, so no read may depend on it. */
#define _DEFAULT_SOURCE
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
    const int is_at_end = GetLastError() == ERROR_HANDLE_EOF;
    errno = EIO;
    return is_at_end ? 0 : -1;
}

int cr_stamp(int descriptor, uint64_t *stamp) {
    BY_HANDLE_FILE_INFORMATION file;
    errno = EIO;
    if (!GetFileInformationByHandle((HANDLE)_get_osfhandle(descriptor), &file)) return -1;
    const uint64_t size = hash64(file.nFileSizeHigh, file.nFileSizeLow);
    const FILETIME time = file.ftLastWriteTime;
    *stamp = hash64(hash64(size, time.dwHighDateTime), time.dwLowDateTime);
    return 0;
}
#else
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

int cr_stamp(int descriptor, uint64_t *stamp) {
    struct stat file;
    if (fstat(descriptor, &file)) return -1;
    const uint64_t size = hash64(file.st_size, file.st_nlink == 0);
    *stamp = hash64(hash64(size, file.st_mtim.tv_sec), file.st_mtim.tv_nsec);
    return 0;
}
#endif

int cr_read_at(int descriptor, const cr_read *reads, int64_t count, uint64_t stamp, char *out) {
    for (int64_t i = 0; i < count; i++)
        for (cr_read left = reads[i]; left.size;) {
            const int64_t done = pread(descriptor, out, MIN(left.size, 1 << 30), left.place);
            if (done < 0 && errno == EINTR) continue;
            if (done <= 0) return (int)done;
            out += done, left.place += done, left.size -= done;
        }
    uint64_t now;
    return cr_stamp(descriptor, &now) ? -1 : now == stamp;
}
