/* The main jobs with nothing but the calls into the server that their guarantees need: the key, the
 * clock, replication, events and the reply. It reads no option, checks nothing, keeps no table and
 * draws nothing. For floor.py only. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { READ = 1, WRITE = 2, GENERIC_EVENT = 1 << 2, STRING_EVENT = 1 << 3, MODULE_EVENT = 1 << 13 };
enum { NO_IMPLICIT_SIGNAL = 1 << 1, STRING_VALUE = 1, MODULE_VALUE = 6 };
typedef int Handler(void *ctx, void **argv, int argc);

static void (*SetModuleAttribs)(void *, const char *, int, int);
static void (*SetModuleOptions)(void *, int);
static int (*CreateCommand)(void *, const char *, Handler *, const char *, int, int, int);
static void *(*CreateDataType)(void *, const char *, int, void *);
static void *(*RegisterCommandFilter)(void *, void (*)(void *), int);
static void *(*Alloc)(size_t);
static void (*Free)(void *);
static void *(*CreateString)(void *, const char *, size_t);
static long long (*Milliseconds)(void);
static const char *(*StringPtrLen)(void *, size_t *);
static int (*KeyType)(void *);
static void *(*ModuleTypeGetValue)(void *);
static int (*ModuleTypeReplaceValue)(void *, void *, void *, void **);
static void *(*OpenKey)(void *, void *, int);
static void (*CloseKey)(void *);
static int (*DeleteKey)(void *);
static char *(*StringDMA)(void *, size_t *, int);
static int (*StringSet)(void *, void *);
static int (*StringTruncate)(void *, size_t);
static int (*ModuleTypeSetValue)(void *, void *, void *);
static int (*SetAbsExpire)(void *, long long);
static int (*Replicate)(void *, const char *, const char *, ...);
static int (*ReplicateVerbatim)(void *);
static int (*SignalModifiedKey)(void *, void *);
static int (*NotifyKeyspaceEvent)(void *, int, const char *, void *);
static int (*ReplyWithArray)(void *, long);
static int (*ReplyWithLongLong)(void *, long long);
static int (*ReplyWithSimpleString)(void *, const char *);
static int (*ReplyWithStringBuffer)(void *, const char *, size_t);
static int (*ReplyWithNull)(void *);

/* Stands for a token, an owner and a replicated change. */
static const char TEXT[] = "0b0e7c0e-8f6d-4c55-9d0f-3a1c5b7e9f21";
static void *type, *pxat;

/* A value with a stale window. A write keeps the highest version that the key has seen. */
typedef struct {
    long long fresh_until, version;
    size_t length;
    char bytes[];
} Entry;

static void commit(void *ctx, void *key, void *name, int class, const char *event) {
    CloseKey(key);
    SignalModifiedKey(ctx, name);
    NotifyKeyspaceEvent(ctx, class, event, name);
}

/* Puts a lease or a lock at a free key, and gives the time. */
static long long take(void *ctx, void *name, const char *replicated_as) {
    void *key = OpenKey(ctx, name, WRITE);
    long long now = Milliseconds();
    ModuleTypeSetValue(key, type, Alloc(sizeof TEXT));
    SetAbsExpire(key, now + 30000);
    Replicate(ctx, replicated_as, "sb", name, TEXT, sizeof TEXT);
    commit(ctx, key, name, MODULE_EVENT, "taken");
    return now;
}

static void store(void *ctx, void *name, void *value) {
    void *key = OpenKey(ctx, name, WRITE);
    long long deadline = Milliseconds() + 300000;
    if (KeyType(key) == STRING_VALUE) {
        size_t length;
        const char *bytes = StringPtrLen(value, &length);
        StringTruncate(key, length);
        memcpy(StringDMA(key, &length, WRITE), bytes, length);
    } else {
        StringSet(key, value);
    }
    SetAbsExpire(key, deadline);
    Replicate(ctx, "SET", "sssl", name, value, pxat, deadline);
    commit(ctx, key, name, STRING_EVENT, "set");
    NotifyKeyspaceEvent(ctx, GENERIC_EVENT, "expire", name);
}

static void store_entry(void *ctx, void *name, void *value) {
    void *key = OpenKey(ctx, name, WRITE);
    Entry *old = KeyType(key) == MODULE_VALUE ? ModuleTypeGetValue(key) : NULL;
    size_t length;
    const char *bytes = StringPtrLen(value, &length);
    Entry *entry = Alloc(sizeof *entry + length);
    *entry = (Entry){Milliseconds() + 300000, old ? old->version : 0, length};
    memcpy(entry->bytes, bytes, length);
    old ? ModuleTypeReplaceValue(key, type, entry, NULL) : ModuleTypeSetValue(key, type, entry);
    Free(old);
    SetAbsExpire(key, entry->fresh_until + 60000);
    Replicate(ctx, "cache.apply", "sbs", name, TEXT, sizeof TEXT, value);
    commit(ctx, key, name, STRING_EVENT, "set");
    NotifyKeyspaceEvent(ctx, GENERIC_EVENT, "expire", name);
}

static int get_or_load(void *ctx, void **argv, int argc) {
    void *key = OpenKey(ctx, argv[1], READ);
    ReplyWithArray(ctx, 3);
    if (!key) {
        take(ctx, argv[1], "cache.apply");
        ReplyWithStringBuffer(ctx, "load", 4);
        ReplyWithNull(ctx);
        return ReplyWithStringBuffer(ctx, TEXT, sizeof TEXT - 1);
    }
    Entry *entry = KeyType(key) == MODULE_VALUE ? ModuleTypeGetValue(key) : NULL;
    size_t length = entry ? entry->length : 0;
    const char *value = entry ? entry->bytes : StringDMA(key, &length, READ);
    ReplyWithSimpleString(ctx, entry && entry->fresh_until < Milliseconds() ? "stale" : "hit");
    ReplyWithStringBuffer(ctx, value, length);
    CloseKey(key);
    return ReplyWithNull(ctx);
}

static int fill(void *ctx, void **argv, int argc) {
    store(ctx, argv[1], argv[3]);
    return ReplyWithLongLong(ctx, 1);
}

static int set(void *ctx, void **argv, int argc) {
    /* Any option after the ttl stands for STALE. */
    (argc > 5 ? store_entry : store)(ctx, argv[1], argv[2]);
    return ReplyWithSimpleString(ctx, "OK");
}

static int acquire(void *ctx, void **argv, int argc) {
    long long now = take(ctx, argv[1], "lock.apply");
    ReplyWithArray(ctx, 2);
    ReplyWithStringBuffer(ctx, TEXT, sizeof TEXT - 1);
    return ReplyWithLongLong(ctx, now * 1000);
}

static int release(void *ctx, void **argv, int argc) {
    void *key = OpenKey(ctx, argv[1], WRITE);
    DeleteKey(key);
    ReplicateVerbatim(ctx);
    commit(ctx, key, argv[1], MODULE_EVENT, "released");
    NotifyKeyspaceEvent(ctx, GENERIC_EVENT, "del", argv[1]);
    return ReplyWithLongLong(ctx, 1);
}

static void ignore(void *command) {}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    /* A context begins with the function that looks up the others. */
    int (*get_api)(const char *, void *) = *(void **)ctx;
#define GET(name) get_api("RedisModule_" #name, &name)
    GET(SetModuleAttribs), GET(SetModuleOptions), GET(CreateCommand), GET(CreateDataType);
    GET(RegisterCommandFilter), GET(Alloc), GET(Free), GET(CreateString), GET(Milliseconds);
    GET(OpenKey), GET(CloseKey), GET(DeleteKey), GET(StringDMA), GET(StringSet);
    GET(ModuleTypeSetValue), GET(SetAbsExpire), GET(Replicate), GET(ReplicateVerbatim);
    GET(SignalModifiedKey), GET(NotifyKeyspaceEvent), GET(ReplyWithArray), GET(ReplyWithLongLong);
    GET(ReplyWithSimpleString), GET(ReplyWithStringBuffer), GET(ReplyWithNull);
    GET(StringPtrLen), GET(KeyType), GET(ModuleTypeGetValue), GET(ModuleTypeReplaceValue);
    GET(StringTruncate);

    SetModuleAttribs(ctx, "floor", 1, 1);
    SetModuleOptions(ctx, NO_IMPLICIT_SIGNAL);
    RegisterCommandFilter(ctx, ignore, 0);
    struct {
        uint64_t version;
        void *unused[5];
        void (*free)(void *);
    } methods = {.version = 1, .free = Free};
    type = CreateDataType(ctx, "cg-floor1", 1, &methods);
    pxat = CreateString(NULL, "PXAT", 4);
#define COMMAND(name, handler) CreateCommand(ctx, name, handler, "write fast", 1, 1, 1)
    /* The last two are only ever looked up, by Replicate. */
    return !type || COMMAND("cache.getorload", get_or_load) || COMMAND("cache.fill", fill) ||
           COMMAND("cache.set", set) || COMMAND("lock.acquire", acquire) ||
           COMMAND("lock.release", release) || COMMAND("cache.apply", NULL) ||
           COMMAND("lock.apply", NULL);
}
