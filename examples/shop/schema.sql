-- Nothing is cached yet, so the binlog worker need not hear of the sample rows.
SET sql_log_bin = 0;

CREATE DATABASE shop CHARACTER SET utf8mb4;
USE shop;

CREATE TABLE products (
    id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
    name VARCHAR(200) NOT NULL,
    price INT UNSIGNED NOT NULL,
    likes INT UNSIGNED NOT NULL DEFAULT 0,
    version BIGINT UNSIGNED NOT NULL DEFAULT 1,
    -- Whether whoever inserted the row saw to the guard. If not, the binlog worker does.
    guarded BOOL NOT NULL DEFAULT FALSE
);

-- Every change raises the version, even one typed by hand.
CREATE TRIGGER next_version BEFORE UPDATE ON products FOR EACH ROW SET NEW.version = OLD.version + 1;

CREATE TABLE stock (
    product_id INT UNSIGNED PRIMARY KEY,
    units INT UNSIGNED NOT NULL,
    fence BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE orders (
    id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
    product_id INT UNSIGNED NOT NULL,
    member_id INT UNSIGNED NOT NULL,
    fence BIGINT NOT NULL
);

CREATE TABLE members (id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY);

CREATE TABLE streams (name VARCHAR(50) PRIMARY KEY, applied_up_to VARCHAR(50) NOT NULL);

INSERT INTO products (name, price, guarded)
    SELECT CONCAT('Teapot no. ', seq), 1000 + seq, TRUE FROM seq_1_to_1000;
INSERT INTO stock (product_id, units) SELECT seq, 20 FROM seq_1_to_10;
INSERT INTO members SELECT seq FROM seq_1_to_100;
INSERT INTO streams VALUES ('likes', '0-0');
