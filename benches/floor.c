/* A hit, a write and a command filter with nothing but the calls into the server. It reads no
 * option, checks nothing, replicates nothing and fires no event. For floor.py only. */

#include <stddef.h>

enum { READ = 1, WRITE = 2 };
typedef int Handler(void *ctx, void **argv, int argc);

static void (*SetModuleAttribs)(void *, const char *, int, int);
static int (*CreateCommand)(void *, const char *, Handler *, const char *, int, int, int);
static void *(*RegisterCommandFilter)(void *, void (*)(void *), int);
static void *(*OpenKey)(void *, void *, int);
static void (*CloseKey)(void *);
static char *(*StringDMA)(void *, size_t *, int);
static int (*StringSet)(void *, void *);
static int (*SetExpire)(void *, long long);
static int (*ReplyWithArray)(void *, long);
static int (*ReplyWithSimpleString)(void *, const char *);
static int (*ReplyWithStringBuffer)(void *, const char *, size_t);
static int (*ReplyWithNull)(void *);

static int hit(void *ctx, void **argv, int argc) {
    size_t length;
    void *key = OpenKey(ctx, argv[1], READ);
    const char *value = StringDMA(key, &length, READ);
    ReplyWithArray(ctx, 3);
    ReplyWithSimpleString(ctx, "hit");
    ReplyWithStringBuffer(ctx, value, length);
    ReplyWithNull(ctx);
    CloseKey(key);
    return 0;
}

static int set(void *ctx, void **argv, int argc) {
    void *key = OpenKey(ctx, argv[1], WRITE);
    StringSet(key, argv[2]);
    SetExpire(key, 300000);
    CloseKey(key);
    return ReplyWithSimpleString(ctx, "OK");
}

static void ignore(void *command) {}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    /* A context begins with the function that looks up the others. */
    int (*get_api)(const char *, void *) = *(void **)ctx;
#define GET(name) get_api("RedisModule_" #name, &name)
    GET(SetModuleAttribs), GET(CreateCommand), GET(RegisterCommandFilter);
    GET(OpenKey), GET(CloseKey), GET(StringDMA), GET(StringSet), GET(SetExpire);
    GET(ReplyWithArray), GET(ReplyWithSimpleString), GET(ReplyWithStringBuffer), GET(ReplyWithNull);

    SetModuleAttribs(ctx, "floor", 1, 1);
    RegisterCommandFilter(ctx, ignore, 0);
    return CreateCommand(ctx, "cache.getorload", hit, "write fast", 1, 1, 1) ||
           CreateCommand(ctx, "cache.set", set, "write deny-oom", 1, 1, 1);
}
