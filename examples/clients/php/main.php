<?php
// The read path and the lock with phpredis: `php main.php get 42`, `php main.php buy 42`.

// rawCommand gives false for nil and for most errors alike, and ignores OPT_PREFIX.
function send(Redis $redis, string|int ...$command): mixed
{
    $redis->clearLastError();
    $reply = $redis->rawCommand(...$command);
    if ($error = $redis->getLastError()) {
        throw new RedisException($error);
    }
    return $reply;
}

// $load returns null for a row that does not exist.
function getOrLoad(Redis $redis, string $key, callable $load): ?string
{
    [$status, $value, $token] =
        send($redis, 'CACHE.GETORLOAD', $key, 'EX', 60, 'STALE', 30000, 'WAIT', 1000);
    switch ($status) {
        case 'hit':
        case 'stale':
            return $value;
        case 'absent':
            return null;
        case 'load':
            return reload($redis, $key, $token, $load);
        case 'refresh':
            try {
                return reload($redis, $key, $token, $load);
            } catch (Exception) {
                return $value;
            }
        default: // busy or unavailable: answer 503, and do not go to the database.
            throw new RuntimeException("$key is $status");
    }
}

function reload(Redis $redis, string $key, string $token, callable $load): ?string
{
    try {
        $row = $load();
    } catch (Throwable $error) {
        send($redis, 'CACHE.FAIL', $key, $token);
        throw $error;
    }
    if ($row === null) {
        send($redis, 'CACHE.ABSENT', $key, $token);
    } else {
        send($redis, 'CACHE.FILL', $key, $token, $row);
    }
    return $row;
}

function withLock(Redis $redis, string $key, callable $work): mixed
{
    $owner = bin2hex(random_bytes(16)); // Makes it safe to send ACQUIRE again.
    $grant = send($redis, 'LOCK.ACQUIRE', $key, 'EX', 10, 'OWNER', $owner, 'WAIT', 1000);
    if (!$grant) {
        throw new RuntimeException("$key is busy");
    }
    try {
        return $work($grant[1]);
    } finally {
        if (!send($redis, 'LOCK.RELEASE', $key, $owner)) {
            throw new RuntimeException("$key was lost");
        }
    }
}

// Stands in for the database.
function findProduct(string $id): ?string
{
    if (!preg_match('/^\d+$/', $id)) {
        throw new RuntimeException('the query failed');
    }
    return $id === '42' ? 'teapot' : null;
}

$url = parse_url(getenv('REDIS_URL') ?: 'redis://127.0.0.1:6379');
$redis = new Redis();
$redis->connect($url['host'], $url['port'] ?? 6379);
$id = $argv[2] ?? '';
echo match ($argc === 3 ? $argv[1] : null) {
    'get' => getOrLoad($redis, "product:$id", fn () => findProduct($id)) ?? 'no such product',
    'buy' => withLock($redis, "lock:$id", fn (int $fence) => "bought with fence $fence"),
    default => throw new InvalidArgumentException('usage: get|buy ID'),
}, "\n";
